// What the loader uses of support/, on nearly every line.
#pragma once

#include "support/error.h"
#include "support/file.h"
#include "support/float_mode.h"
#include "support/fork.h"
#include "support/memory.h"
#include "support/thread_pool.h"

namespace aotc::loader {

using support::Bytes;
using support::bytesOf;
using support::checkFiles;
using support::Code;
using support::concat;
using support::contentsOf;
using support::cutIntoChunks;
using support::Descriptor;
using support::discardPages;
using support::Error;
using support::expectFewPages;
using support::FileAccess;
using support::FloatMode;
using support::forkGeneration;
using support::holdOffForks;
using support::isDirectory;
using support::kCacheLine;
using support::Mapping;
using support::openToRead;
using support::overlapOf;
using support::Pieces;
using support::requestPages;
using support::RobustMutex;
using support::roundUp;
using support::sizeOf;
using support::textOf;
using support::ThreadPool;
using support::throwErrno;
using support::writeAll;

}  // namespace aotc::loader
