#include "lowering/schedule/tables.h"

#include <algorithm>
#include <map>
#include <set>

namespace aotc::lowering {
namespace {

constexpr int64_t kShortestRowBytes = int64_t{1} << 10;
constexpr int64_t kLongestRowBytes = int64_t{64} << 10;

bool hasMiddlingRows(const Expr& load, const Sym& position) {
  const std::optional<Sym> stride = strideOf(load->indices[0], position);
  if (!stride || !stride->constant()) return false;
  const int64_t bytes = stride->hint() * byteSize(load.dtype());
  return bytes >= kShortestRowBytes && bytes <= kLongestRowBytes;
}

}  // namespace

bool onlyLooksUp(const Arg::Record& fields, Value table, const SelectsRow& selectsRow) {
  bool holds = true;
  forEachLeaf(fields, [&](const Arg& arg) {
    if (const Value* whole = arg.getIf<Value>()) holds = holds && *whole != table;
    const Expr* expr = arg.getIf<Expr>();
    if (expr == nullptr) return;
    const std::vector<Expr> lets = findAll(*expr, Op::Let);
    for (const Expr& load : findAll(*expr, Op::Load)) {
      const auto selects = [&](const Expr& let) { return selectsRow(load, let->indices[0]); };
      holds = holds && (load->source != table || std::ranges::any_of(lets, selects));
    }
  });
  return holds;
}

std::vector<Buffer> findTables(const std::vector<const Schedule*>& schedules) {
  std::map<int64_t, Buffer> lookedUp;
  std::set<int64_t> readOtherwise;
  for (const Schedule* schedule : schedules) {
    const auto note = [&](int number, const auto& isLookUp) {
      const Buffer& buffer = schedule->buffers[number];
      if (buffer.kind != Buffer::Kind::Weights || buffer.bytes.hint() < kLeastTableBytes) return;
      if (isLookUp()) {
        lookedUp.emplace(buffer.offset.hint(), buffer);
      } else {
        readOtherwise.insert(buffer.offset.hint());
      }
    };
    for (const Step& step : schedule->steps) {
      if (const auto* call = std::get_if<ForeignCall>(&step.action)) {
        for (const Binding& operand : call->operands) note(operand.buffer, [] { return false; });
      }
      const auto* launch = std::get_if<Launch>(&step.action);
      if (launch == nullptr) continue;
      const Kernel& kernel = schedule->kernels[launch->kernel];
      for (int i = 0; i < std::ssize(launch->operands); ++i) {
        note(launch->operands[i],
             [&] { return onlyLooksUp(fieldsOf(kernel), Value{i}, hasMiddlingRows); });
      }
    }
  }
  std::vector<Buffer> tables;
  for (const auto& [offset, buffer] : lookedUp) {
    if (!readOtherwise.contains(offset)) tables.push_back(buffer);
  }
  return tables;
}

}  // namespace aotc::lowering
