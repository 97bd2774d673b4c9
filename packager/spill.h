// Memory that is a temporary file's, so that the kernel need not keep it.
#pragma once

#include "support/memory.h"

namespace aotc::packager {

/// Writable zeros in TMPDIR, whose pages may be discarded and read again. Throws UserError if there
/// is no room.
support::Mapping spillFile(size_t size);

}  // namespace aotc::packager
