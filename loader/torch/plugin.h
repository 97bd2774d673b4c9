// What the libtorch plug-in exports. It is C, and only ever grows, since the plug-in is rebuilt for
// each release of torch and the loader is not.
#pragma once

#include "loader/include/aotc/operator.h"

#define AOTC_TORCH_PLUGIN_FILE "libaotc_torch.so"
#define AOTC_TORCH_HOW_TO_BUILD                                                             \
  "\n  help: in aotc's source, build the plug-in for the FOLDER of your torch or libtorch:" \
  "\n    meson setup build-torch -Dloader_only=true -Dtorch=FOLDER && ninja -C build-torch" \
  "\n    export AOTC_TORCH_PLUGIN=$PWD/build-torch/loader/torch/" AOTC_TORCH_PLUGIN_FILE

/// A function returns null, or a text that lasts until the thread's next call.
struct aotc_torch_plugin {
  size_t struct_bytes;
  /// Why it cannot work with the libtorch of this process. Nothing else may be called if so.
  const char* (*check_version)();
  /// As `aotc_load_options::find_operator`, with no context.
  const char* (*find_operator)(void* context, const char* name, aotc_operator* found);
  /// The operator as a line of a file of schemas, or null if there is none.
  const char* (*describe_operator)(const char* name);
};

extern "C" AOTC_API const aotc_torch_plugin* aotc_torch_query_v1();
