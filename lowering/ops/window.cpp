#include "lowering/ops/window.h"

namespace aotc::lowering {

Window Window::of(const Call& call, const Shape& kernel) {
  const size_t dims = kernel.size();
  const Shape stride = call.sizes("stride", dims);
  const bool namesPadding = call.arg("padding").getIf<std::string>() != nullptr;
  Window window{.kernel = kernel,
                .stride = stride.empty() ? kernel : stride,
                .padding = namesPadding ? Shape(dims, 0) : call.sizes("padding", dims),
                .dilation = call.has("dilation") ? call.sizes("dilation", dims) : Shape(dims, 1)};
  for (const Shape& part : {window.stride, window.padding, window.dilation}) {
    if (part.size() != dims) {
      throw Unsupported("{} sizes describe a window of {} dimensions", part.size(), dims);
    }
  }
  return window;
}

Shape Window::places(Builder& builder, const Shape& image, bool partial) const {
  Shape counts;
  for (size_t d = 0; d < dims(); ++d) {
    const Sym slack = image.at(d) + 2 * padding[d] - span(d);
    // A partial window counts unless it starts in the padding.
    const Sym last =
        partial ? min(ceilDiv(slack, stride[d]), floorDiv(image[d] + padding[d] - 1, stride[d]))
                : floorDiv(slack, stride[d]);
    builder.require(lessEqual(0, last), "a window of {0} does not fit in a size of {1}", span(d),
                    image[d]);
    counts.push_back(last + 1);
  }
  return counts;
}

Index Window::position(const Index& place, const Index& tap) const {
  Index at;
  for (size_t d = 0; d < dims(); ++d) {
    at.push_back(place.at(d) * stride[d] + tap.at(d) * dilation[d] - padding[d]);
  }
  return at;
}

Expr Window::sumAt(const Index& position, const Shape& places,
                   const std::function<Expr(const Index&, const Index&)>& term) const {
  // Without dilation only every stride-th tap can fall on a position, so only those are tried.
  Shape tries;
  for (size_t d = 0; d < dims(); ++d) {
    tries.push_back(dilation[d] == 1 ? ceilDiv(kernel[d], stride[d]) : kernel[d]);
  }
  return reduce(Op::Add, tries, [&](const Index& k) {
    Index place;
    Index tap;
    Sym falls = 1;
    for (size_t d = 0; d < dims(); ++d) {
      const Sym padded = position.at(d) + padding[d];
      if (dilation[d] == 1) {
        place.push_back(floorDiv(padded, stride[d]) - k[d]);
        tap.push_back(padded - place[d] * stride[d]);
        if (tries[d] * stride[d] != kernel[d]) falls = both(falls, less(tap[d], kernel[d]));
      } else {
        place.push_back(floorDiv(padded - k[d] * dilation[d], stride[d]));
        tap.push_back(k[d]);
        falls = both(falls, equal(place[d] * stride[d] + k[d] * dilation[d], padded));
      }
      falls = both(falls, both(lessEqual(0, place[d]), less(place[d], places.at(d))));
    }
    return guarded(falls, term(place, tap), 0);
  });
}

}  // namespace aotc::lowering
