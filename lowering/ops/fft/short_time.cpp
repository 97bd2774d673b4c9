// The short-time Fourier transform and its inverse.
#include "lowering/ops/complex/parts.h"
#include "lowering/ops/elementwise.h"
#include "lowering/ops/fft/operators.h"
#include "lowering/ops/views.h"

namespace aotc::lowering::fft {
namespace {

/// How a call cuts a signal into frames.
struct Framing {
  explicit Framing(const Call& call)
      : length(call.size("n_fft")),
        hop(call.has("hop_length") ? call.size("hop_length") : floorDiv(length, 4)),
        width(call.has("win_length") ? call.size("win_length") : length),
        margin(floorDiv(length - width, 2)),
        given(call.optionalTensor("window")) {
    Builder& builder = call.builder();
    builder.require(less(0, hop), "the hop length is {0}, and must be positive", hop);
    builder.require(both(less(0, width), lessEqual(width, length)),
                    "a window of {0} does not suit frames of {1}", width, length);
    if (!given) return;
    builder.require(equal(given->numel(), width), "the window has {0} elements instead of {1}",
                    given->numel(), width);
  }

  /// Centred in a frame, and 1 throughout its width if the call has none.
  Tensor window(Builder& builder, DType dtype) const {
    return builder.compute({length}, [&](const Index& i) {
      const Sym at = i[0] - margin;
      const Expr element = given ? cast((*given)({at}), dtype) : constant(dtype, 1);
      return guarded(both(lessEqual(0, at), less(at, width)), element, 0);
    });
  }

  Sym length;
  Sym hop;
  /// Of the window, and of what a frame has before it.
  Sym width;
  Sym margin;
  std::optional<Tensor> given;
};

/// Pads each end of the rows, as `torch.nn.functional.pad` does.
Tensor padded(const Tensor& rows, const Sym& amount, const std::string& mode) {
  const Operator& pad = *operatorTable().find("aten.pad.default");
  const Node node{ir::AtenCall{
      pad.name, {{"self", {rows.value}}, {"pad", ir::listOf({amount, amount})}, {"mode", {mode}}}}};
  return pad.lower(Call(*rows.builder, node, pad.parameters, [&](Value) { return rows; }))
      .tensors.at(0);
}

Tensor stft(const Call& call) {
  Builder& builder = call.builder();
  const Framing framing(call);
  const Tensor x = call.self();
  const DType dtype = mathType(call.traced().dtype);
  Tensor signals = convert(atLeast(x, 2), dtype);
  if (call.flag("center"))
    signals = padded(signals, floorDiv(framing.length, 2), call.text("pad_mode"));
  builder.require(lessEqual(framing.length, signals.size(1)), "a frame of {0} does not fit in {1}",
                  framing.length, signals.size(1));
  const bool aligns = call.flag("align_to_window") && !call.flag("center");
  const Sym count =
      floorDiv(signals.size(1) - (aligns ? framing.width : framing.length), framing.hop) + 1;
  if (aligns) {
    signals =
        padded(signals, framing.margin, call.has("pad_mode") ? call.text("pad_mode") : "constant");
    const Sym reach = (count - 1) * framing.hop + framing.length;
    builder.require(lessEqual(reach, signals.size(1)), "the frames reach element {0} of {1}", reach,
                    signals.size(1));
  }

  const Tensor window = framing.window(builder, dtype);
  const Tensor frames = builder.compute(
      {signals.size(0), count, framing.length},
      [&](const Index& i) { return signals({i[0], i[1] * framing.hop + i[2]}) * window({i[2]}); });
  const bool takesComplex = isComplex(x) || (framing.given && isComplex(*framing.given));
  const Fourier how{
      .kind = takesComplex ? Kind::ComplexToComplex : Kind::RealToComplex,
      .normalization = call.flag("normalized") ? Normalization::RootOfCount : Normalization::None,
      .dims = {2},
      .lengths = {framing.length},
      .isOneSided = !call.has("onesided") || call.flag("onesided")};
  Tensor spectra = convert(transpose(fourier(frames, how, dtype), 1, 2), call.traced().dtype);
  if (x.rank() == 1) spectra = selectAt(spectra, 0, 0);
  const bool givesComplex = call.has("return_complex") ? call.flag("return_complex") : takesComplex;
  return givesComplex ? spectra : viewAsReal(spectra);
}

/// The sum of `count` frames, each `hop` after the last, as [batch, hops, hop].
Tensor overlapAdd(Builder& builder, const Framing& framing, const Sym& batch, const Sym& count,
                  const ElementFn& frames) {
  const Sym overlapping = ceilDiv(framing.length, framing.hop);
  return builder.compute({batch, count + overlapping - 1, framing.hop}, [&](const Index& i) {
    return reduce(Op::Add, {overlapping}, [&](const Index& back) {
      const Sym frame = i[1] - back[0];
      const Sym at = back[0] * framing.hop + i[2];
      const Sym exists =
          both(both(lessEqual(0, frame), less(frame, count)), less(at, framing.length));
      return guarded(exists, frames({i[0], frame, at}), 0);
    });
  });
}

Tensor istft(const Call& call) {
  constexpr double kLeastEnvelope = 1e-11;
  Builder& builder = call.builder();
  const Framing framing(call);
  const Tensor x = call.self();
  const DType dtype = mathType(call.traced().dtype);
  const Tensor spectra = transpose(x.rank() == 2 ? unsqueeze(x, 0) : x, 1, 2);
  const Sym count = spectra.size(1);
  const Sym bins = spectra.size(2);
  const Sym isTwoSided =
      call.has("onesided") ? Sym(call.flag("onesided") ? 0 : 1) : equal(bins, framing.length);
  const Sym expected = choose(isTwoSided, framing.length, floorDiv(framing.length, 2) + 1);
  builder.require(equal(bins, expected), "there are {0} frequencies instead of {1}", bins,
                  expected);
  builder.require(less(0, count), "there are no frames");
  const Fourier how{
      .kind = call.flag("return_complex") ? Kind::ComplexToComplex : Kind::ComplexToReal,
      .direction = Direction::Inverse,
      .normalization = call.flag("normalized") ? Normalization::RootOfCount : Normalization::Count,
      .dims = {2},
      .lengths = {framing.length}};
  const Tensor frames = fourier(spectra, how, dtype);

  const Tensor window = framing.window(builder, dtype);
  const Tensor sums = overlapAdd(builder, framing, frames.size(0), count,
                                 [&](const Index& i) { return frames(i) * window({i[2]}); });
  const Tensor envelope = overlapAdd(
      builder, framing, 1, count, [&](const Index& i) { return window({i[2]}) * window({i[2]}); });
  const bool isEnvelopeComplex = framing.given && isComplex(*framing.given);
  const Tensor weights = isEnvelopeComplex ? magnitudes(envelope) : envelope;

  const Sym covered = framing.length + (count - 1) * framing.hop;
  const Sym start = call.flag("center") ? floorDiv(framing.length, 2) : 0;
  const Sym length = call.has("length") ? call.size("length") : covered - start * 2;
  const Tensor signals = builder.compute({frames.size(0), length}, [&](const Index& i) {
    const Sym hops = floorDiv(start + i[1], framing.hop);
    const Sym rest = mod(start + i[1], framing.hop);
    const Expr sample =
        builder.check(~(weights({0, hops, rest}) < kLeastEnvelope),
                      sums({i[0], hops, rest}) / envelope({0, hops, rest}),
                      "the squares of the overlapping windows add up to zero somewhere");
    return cast(guarded(less(start + i[1], covered), sample, 0), call.traced().dtype);
  });
  return x.rank() == 2 ? selectAt(signals, 0, 0) : signals;
}

}  // namespace

void addShortTimeOperators(OperatorTable& ops) {
  ops.add({"stft (self, n_fft, hop_length=None, win_length=None, window=None, normalized=False, "
           "onesided=None, return_complex=None, align_to_window=None)",
           "stft.center (self, n_fft, hop_length=None, win_length=None, window=None, center=True, "
           "pad_mode='reflect', normalized=False, onesided=None, return_complex=None, "
           "align_to_window=None)"},
          stft);
  ops.add(
      "istft (self, n_fft, hop_length=None, win_length=None, window=None, center=True, "
      "normalized=False, onesided=None, length=None, return_complex=False)",
      istft);
}

}  // namespace aotc::lowering::fft
