#include "exporter/pt2/pytree.h"

#include <fmt/format.h>

#include <algorithm>

#include "exporter/pt2/json.h"
#include "support/compiler_error.h"

namespace aotc::exporter {
namespace {

using Keys = std::vector<std::string>;

Keys keysIn(const Json& context) {
  // A defaultdict wraps its keys, and a dataclass lists its fields before those that are None.
  if (context.isObject()) {
    const Json* inner = context.find("dict_context");
    const bool isPlain = inner != nullptr && std::ranges::none_of(inner->array(), &Json::isArray);
    return isPlain ? keysIn(*inner) : Keys{};
  }
  if (!context.isArray() || context.array().empty()) return {};
  if (context.array()[0].isArray()) return keysIn(context.array()[0]);
  Keys keys;
  for (const Json& key : context.array()) {
    if (!key.isString() && !key.isInteger()) return {};
    keys.push_back(key.isString() ? key.string() : std::to_string(key.integer()));
  }
  return keys;
}

/// Empty for a sequence. A registered class may keep anything at all in its context.
Keys keysOf(const Json& spec, const NamedTupleFields& fields) {
  const Json* context = spec.find("context");
  if (context == nullptr) return {};
  if (!context->isString()) return keysIn(*context);
  if (const auto found = fields.find(context->string()); found != fields.end()) {
    return found->second;
  }
  if (!Json::isValid(context->string())) return {};
  const Json keys = Json::parse(context->string());
  // A dictionary's tuple keys are written as lists, and give no names.
  const std::string& type = spec["type"].string();
  const bool isDict = type == "builtins.dict" || type == "collections.OrderedDict";
  const bool hasTuples =
      isDict && keys.isArray() && std::ranges::any_of(keys.array(), &Json::isArray);
  return hasTuples ? Keys{} : keysIn(keys);
}

Tree build(const Json& spec, const NamedTupleFields& fields, int& leaves) {
  Tree tree;
  if (spec.find("type") == nullptr) {
    tree.leaf = leaves++;
    return tree;
  }
  const Json::Array& children = spec["children_spec"].array();
  const Keys keys = keysOf(spec, fields);
  for (size_t i = 0; i < children.size(); ++i) {
    Tree& child = tree.children.emplace_back(build(children[i], fields, leaves));
    child.isKeyed = keys.size() == children.size();
    child.label = child.isKeyed ? keys[i] : std::to_string(i);
  }
  return tree;
}

void collectPaths(const Tree& tree, const std::string& path, bool hasKey, Keys& paths) {
  if (tree.leaf >= 0) paths.push_back(hasKey ? path : "");
  for (const Tree& child : tree.children) {
    collectPaths(child, path.empty() ? child.label : path + "." + child.label,
                 hasKey || child.isKeyed, paths);
  }
}

}  // namespace

const Tree* Tree::find(std::string_view child) const {
  const auto found = std::ranges::find(children, child, &Tree::label);
  return found == children.end() ? nullptr : &*found;
}

Tree parseTree(std::string_view spec, const NamedTupleFields& fields) {
  const Json json = Json::parse(spec);
  if (json.array().size() != 2 || json.array()[0].integer() != 1) {
    throw UserError("the tree spec \"{:.40}\" is of an unknown version", spec);
  }
  int leaves = 0;
  return build(json.array()[1], fields, leaves);
}

Tree bindArguments(Tree call, const std::vector<std::string>& argumentNames) {
  if (call.children.size() != 2 || call.children[0].leaf >= 0 || call.children[1].leaf >= 0) {
    throw UserError("the inputs' tree spec is not of (args, kwargs)");
  }
  Tree bound{.children = std::move(call.children[0].children)};
  for (size_t i = 0; i < bound.children.size(); ++i) {
    bound.children[i].label =
        i < argumentNames.size() ? argumentNames[i] : fmt::format("arg_{}", i);
  }
  std::ranges::move(call.children[1].children, std::back_inserter(bound.children));
  for (Tree& child : bound.children) child.isKeyed = true;
  return bound;
}

std::vector<std::string> leafPaths(const Tree& tree) {
  Keys paths;
  collectPaths(tree, "", false, paths);
  return paths;
}

std::string flatTupleSpec(size_t leaves) {
  const Keys children(leaves, R"({"type": null, "context": null, "children_spec": []})");
  return fmt::format(
      R"([1, {{"type": "builtins.tuple", "context": "null", "children_spec": [{}]}}])",
      fmt::join(children, ", "));
}

}  // namespace aotc::exporter
