/* The C API of aotc's loader. docs/api.md is its manual.
 *
 * A function that can fail returns an error, which the caller frees, or NULL on success. Any
 * function may be called from any thread, and from several at once, unless it frees what the
 * others use. Pointers that the library returns stay valid while the handle they came from lives.
 *
 * Structs with a `struct_bytes` field grow at the end, and zero is the default of every field.
 * Structs that the library owns grow at the end too, so never make arrays of them.
 */
#ifndef AOTC_AOTC_H
#define AOTC_AOTC_H

#include <stddef.h>
#include <stdint.h>

#define AOTC_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Such as "0.1.0". */
AOTC_API const char* aotc_version(void);

/* ---- Errors ---- */

typedef struct aotc_error aotc_error;

typedef enum aotc_code {
  AOTC_BAD_INPUT = 1,    /* An argument is wrong, or one of the model's own checks failed. */
  AOTC_INCOMPATIBLE = 2, /* Not an artifact, or not one for this loader or this machine. */
  AOTC_CORRUPT = 3,
  AOTC_OUT_OF_MEMORY = 4,
  AOTC_DEVICE = 5,
  AOTC_INTERNAL = 6, /* A bug in aotc. */
  AOTC_IO = 7,       /* A file cannot be read or written. */
  AOTC_CANCELLED = 8,
  AOTC_DEADLINE_EXCEEDED = 9
} aotc_code;

AOTC_API aotc_code aotc_error_code(const aotc_error* error);
AOTC_API const char* aotc_error_message(const aotc_error* error);
/* This and the other functions that free accept NULL. */
AOTC_API void aotc_error_free(aotc_error* error);

/* ---- Tensors ----
 *
 * These have the layout and the constants of DLPack's DLDataType, DLDevice and DLTensor, under
 * names of their own, so that they neither need dlpack.h nor clash with any version of it. */

enum { AOTC_INT = 0, AOTC_UINT = 1, AOTC_FLOAT = 2, AOTC_BFLOAT = 4, AOTC_BOOL = 6 };

typedef struct aotc_dtype {
  uint8_t code;
  uint8_t bits;   /* 8 for a bool. */
  uint16_t lanes; /* Always 1. */
} aotc_dtype;

enum { AOTC_CPU = 1, AOTC_CUDA = 2 };

typedef struct aotc_device {
  int32_t type;
  int32_t id;
} aotc_device;

typedef struct aotc_tensor {
  void* data;
  aotc_device device;
  int32_t ndim;
  aotc_dtype dtype;
  const int64_t* shape;
  const int64_t* strides; /* In elements, of any sign. NULL means row-major. */
  uint64_t byte_offset;
} aotc_tensor;

/* Such as "float32", or NULL for a dtype that no model can have. */
AOTC_API const char* aotc_dtype_name(aotc_dtype dtype);

/* A tensor that the library allocated and the caller owns. It may outlive its model. */
typedef struct aotc_buffer aotc_buffer;

/* Dense and aligned to 64 bytes, with strides given and no byte offset. */
AOTC_API const aotc_tensor* aotc_buffer_tensor(const aotc_buffer* buffer);
AOTC_API void aotc_buffer_free(aotc_buffer* buffer);

/* Gives calls their memory, in place of the library's caches. A stream is the call's, or NULL. */
typedef struct aotc_allocator {
  /* Returns memory for a dense tensor that is not empty, on the tensor's device, or NULL if there
   * is none. It is aligned to 64 bytes, or to 256 on a GPU. Temporary memory is asked for as a
   * vector of uint8. Only the calling thread asks, during the call. */
  void* (*allocate)(void* context, const aotc_tensor* tensor, void* stream);
  /* For an output, this comes when its buffer is freed. Work that is on the stream already may
   * still use the memory, as may a graph that is being captured from it. */
  void (*deallocate)(void* context, void* data, void* stream);
  void* context;
  /* Leaves temporary memory to the library, except in a call that is being captured. */
  int32_t outputs_only;
} aotc_allocator;

/* ---- Models ---- */

typedef struct aotc_model aotc_model;

/* In <aotc/operator.h>. */
typedef struct aotc_operator aotc_operator;

typedef void (*aotc_task)(const void* closure, int64_t begin, int64_t end);

/* Whether a model on a GPU uses cuBLASLt, cuDNN and cuFFT, or else slower kernels of its own. */
typedef enum aotc_vendor_libraries {
  AOTC_VENDOR_PREFERRED = 0, /* A missing one, or a product that it declines, is a warning. */
  AOTC_VENDOR_REQUIRED = 1,  /* It is an error. */
  AOTC_VENDOR_OFF = 2
} aotc_vendor_libraries;

typedef struct aotc_load_options {
  size_t struct_bytes;
  /* Threads for a call, the caller's included. 0 means AOTC_NUM_THREADS, or the usable cores. */
  int32_t threads;
  /* Skips the checksum of the weights, and no other. */
  int32_t skip_weight_checksum;
  /* Reads the file. Otherwise it is mapped, wherever writing to it cannot then harm the model. */
  int32_t copy_weights;
  /* How many MiB of freed outputs and temporaries to keep for reuse. 0 means 256; -1 none. */
  int32_t cache_mib;
  /* Replaces the library's threads. It must cover [0, count) with calls to `task`, each item once,
   * and return when all are done. */
  void (*parallel_for)(void* context, aotc_task task, const void* closure, int64_t count);
  void* parallel_context;
  /* A checkpoint to load at once, as `aotc_model_load_weights` would. */
  const char* weights;
  /* Is asked, during the load, for each foreign operator, by a name such as "ns.rotate.default". It
   * returns NULL, or why the load must fail. One that it leaves alone is looked for in libtorch. */
  const char* (*find_operator)(void* context, const char* name, aotc_operator* found);
  void* operator_context;
  /* Libraries that register operators with libtorch. They stay loaded. */
  const char* const* op_libraries;
  size_t op_library_count;
  /* Is copied. Its context must outlast the model and the outputs. */
  const aotc_allocator* allocator;
  /* Gets warnings, on any thread, until the model is unloaded. NULL means standard error. */
  void (*log)(void* context, const char* message);
  void* log_context;
  /* Type 0 means the artifact's first. Then, or with id -1, a GPU is the thread's current one. */
  aotc_device device;
  /* Leaves the GPU alone until it is needed, so that a machine with none can inspect and save the
   * model. Unless `device` has an id, the GPU is then that of the first call's tensors. */
  int32_t defer_device;
  int32_t vendor_libraries; /* An aotc_vendor_libraries. */
  /* For how many shapes each call in flight keeps CUDA graphs. 0 means 64; -1 none. */
  int32_t graphs;
  /* Which shard to load, of a bundle that has one for each rank. */
  int32_t rank;
  /* Where to look for those libraries, unless the process has loaded them already. */
  const char* const* vendor_folders;
  size_t vendor_folder_count;
  /* Maps the file wherever it lies. The caller promises that nobody will write to it in place. */
  int32_t map_weights;
  /* How many blocks each session's paged cache has. 0 means the artifact's default. */
  int64_t blocks;
} aotc_load_options;

/* Loads either form of artifact. `options` may be NULL. An artifact is code: load only what you
 * would trust as a library. */
AOTC_API aotc_error* aotc_model_load(const char* path, const aotc_load_options* options,
                                     aotc_model** model);
/* Loads a copy of an artifact in the binary form. */
AOTC_API aotc_error* aotc_model_load_memory(const void* data, size_t size,
                                            const aotc_load_options* options, aotc_model** model);
/* The model is unloaded once its sessions have been freed too. */
AOTC_API void aotc_model_free(aotc_model* model);

typedef enum aotc_format { AOTC_FORMAT_BINARY = 0, AOTC_FORMAT_UNPACKED = 1 } aotc_format;

/* Writes the artifact atomically, uncompressed, with its current weights unless they are external,
 * and with the algorithms that warm-ups have chosen. */
AOTC_API aotc_error* aotc_model_save(const aotc_model* model, const char* path, aotc_format format);

typedef struct aotc_model_info {
  size_t struct_bytes;    /* Set by the caller. */
  const char* content_id; /* Of the artifact as it was loaded. */
  const char* target;     /* The code chosen for this machine, such as "x86-64-v4". */
  int32_t format;         /* The aotc_format that it was loaded from. */
  int32_t threads;        /* 0 if `parallel_for` was given. */
  uint64_t calls;         /* Finished calls, in all sessions. */
  uint64_t errors;        /* Those of them that failed. */
  uint64_t weight_bytes;  /* 0 while external weights are missing. */
  uint64_t scratch_bytes; /* Arenas and copies of inputs, kept for later calls. */
  uint64_t cached_bytes;  /* Freed memory, kept within `cache_mib`. */
  uint64_t weight_loads;  /* How many sets of weights have been loaded into it. */
  /* The rest tell of a GPU only once it has been opened. Its id is -1 until then. */
  aotc_device device;
  const char* device_target; /* Such as "sm_90", or "ptx" if the driver compiled it, or "". */
  uint64_t graphs;           /* Shapes for which there are CUDA graphs now. */
  uint64_t graph_launches;
  int64_t blocks; /* Of each session's paged cache, or 0 if there is none. */
} aotc_model_info;

AOTC_API void aotc_model_get_info(const aotc_model* model, aotc_model_info* info);

/* A matmul or a convolution that a model on a GPU has offered to a vendor library. */
typedef struct aotc_product {
  size_t struct_bytes; /* Set by the caller. */
  const char* entry;
  /* Such as "conv2d_3", "layer1.0.conv2" and "model.py:41: y = self.conv2(x)". Any may be empty. */
  const char* node;
  const char* module;
  const char* source;
  const char* library; /* "cuBLASLt", "cuDNN" or "cuFFT". */
  /* How often that library has done it, and how often the model's own kernel. */
  uint64_t library_runs;
  uint64_t own_runs;
  const char* reason; /* Why the library last did not, or "". */
} aotc_product;

/* They are in the order in which they first ran. Returns 0 past the end. */
AOTC_API int32_t aotc_model_get_product(const aotc_model* model, size_t index,
                                        aotc_product* product);

/* The artifact's metadata as JSON, in the schema of docs/format.md. */
AOTC_API aotc_error* aotc_model_metadata(const aotc_model* model, const char** json);

/* An extra file of a bundle, such as a tokenizer. */
typedef struct aotc_file {
  const char* name;
  const void* data; /* Not followed by a zero byte. */
  size_t size;
} aotc_file;

/* They are sorted by name. Returns NULL past the end. */
AOTC_API const aotc_file* aotc_model_file(const aotc_model* model, size_t index);

/* ---- Signatures ---- */

/* An input, an output or a state tensor. Its arrays have `ndim` items. */
typedef struct aotc_port {
  const char* name;
  aotc_dtype dtype;
  int32_t ndim;
  const int64_t* min_shape;
  const int64_t* max_shape; /* Inclusive; INT64_MAX where there is no limit. */
  const int64_t* example_shape;
  /* The dimensions from outermost to innermost in memory. An input in another layout is copied. */
  const int32_t* order;
  int32_t scalar;  /* A Python int, float or bool, passed as a tensor of rank 0. */
  int32_t written; /* The model writes to this input. */
} aotc_port;

typedef struct aotc_entry {
  const char* name;
  size_t input_count;
  const aotc_port* const* inputs;
  size_t output_count;
  const aotc_port* const* outputs;
} aotc_entry;

/* These return NULL past the end. There is always an entry 0, which is the default. */
AOTC_API const aotc_entry* aotc_model_entry(const aotc_model* model, size_t index);
AOTC_API const aotc_port* aotc_model_state(const aotc_model* model, size_t index);

/* ---- Running ---- */

/* The library may write to the tensor. */
enum { AOTC_WRITABLE = 1 };

typedef struct aotc_argument {
  /* NULL stands for the port at this argument's own position. */
  const char* name;
  aotc_tensor tensor;
  uint64_t flags;
} aotc_argument;

/* A call that has been put on a stream. It may outlive its model. */
typedef struct aotc_completion aotc_completion;

/* Waits for the call, and returns its error each time. For a call that was captured it does not
 * wait, and tells of the latest replay that the caller has waited for. It accepts NULL. */
AOTC_API aotc_error* aotc_completion_wait(aotc_completion* completion);
/* Does not wait. */
AOTC_API void aotc_completion_free(aotc_completion* completion);

typedef struct aotc_run_options {
  size_t struct_bytes;
  const char* entry;
  /* Memory for some or all outputs, each of exactly the output's shape, and writable. */
  const aotc_argument* outputs;
  size_t output_count;
  /* Keys the call's random numbers. NULL means a fresh seed. */
  const uint64_t* seed;
  /* For donating inputs. Called on the caller's thread, at most once for each position in `inputs`,
   * as soon as the call is done with that tensor. It is done with all of them when it returns. */
  void (*release_input)(void* context, size_t position);
  void* release_context;
  /* Takes the place of the model's for this call. */
  const aotc_allocator* allocator;
  /* A CUstream, on which the call is then only enqueued: its tensors on the GPU stay in use until
   * it is done. The default stream is CU_STREAM_LEGACY here, since NULL means that the call waits.
   */
  void* stream;
  /* Gets what reports an enqueued call's failure, or NULL. Without one, that is only logged. */
  aotc_completion** completion;
  /* For these shapes: times the libraries' algorithms, unless some are chosen already, and captures
   * CUDA graphs. Until the weights change, no ordinary call of those shapes captures again. */
  int32_t warm;
  int32_t reserved;
  /* These two stop a call before its next kernel, or while it waits for its session. The first is
   * asked often, on the caller's thread, and cancels by returning other than 0. The second is a
   * time of CLOCK_MONOTONIC, or 0. Work that is already on a GPU's stream goes on. */
  int32_t (*is_cancelled)(void* context);
  void* cancel_context;
  int64_t deadline_ns;
} aotc_run_options;

/* The state of a model, which lasts from call to call. It takes one call at a time, if the model
 * has any state. After a call that fails midway, it refuses calls until it is reset or all of its
 * state is written. */
typedef struct aotc_session aotc_session;

AOTC_API aotc_error* aotc_session_create(const aotc_model* model, aotc_session** session);
AOTC_API void aotc_session_free(aotc_session* session);
/* The session that `aotc_model_run` uses. It belongs to the model. */
AOTC_API aotc_session* aotc_model_default_session(aotc_model* model);

/* `output_count` must be the entry's. Each of `outputs` gets a buffer, or NULL if the call fails
 * or `options` gave memory for it. Without a stream, the inputs are used only until the function
 * returns. A model on a GPU copies tensors from and to the host, and leaves its outputs on the GPU
 * if any tensor of the call is there. */
AOTC_API aotc_error* aotc_session_run(aotc_session* session, const aotc_argument* inputs,
                                      size_t input_count, const aotc_run_options* options,
                                      aotc_buffer** outputs, size_t output_count);
AOTC_API aotc_error* aotc_model_run(aotc_model* model, const aotc_argument* inputs,
                                    size_t input_count, const aotc_run_options* options,
                                    aotc_buffer** outputs, size_t output_count);

/* Gives every state tensor its first value: that of the export, or of the last weights loaded. */
AOTC_API aotc_error* aotc_session_reset(aotc_session* session);
/* These copy one state tensor out and in. */
AOTC_API aotc_error* aotc_session_read(aotc_session* session, const char* name,
                                       aotc_buffer** value);
AOTC_API aotc_error* aotc_session_write(aotc_session* session, const char* name,
                                        const aotc_tensor* value);

/* ---- Weights ----
 *
 * These swap in a complete set of parameters and persistent buffers, named as in the state dict or
 * as docs/api.md allows, and keep no reference to it. Running calls finish on the old weights,
 * sessions keep their state, and a failure changes nothing. */

/* `path` is a safetensors file, the index.json of a sharded checkpoint, or their directory. */
AOTC_API aotc_error* aotc_model_load_weights(aotc_model* model, const char* path);
AOTC_API aotc_error* aotc_model_set_weights(aotc_model* model, const aotc_argument* tensors,
                                            size_t count);

#ifdef __cplusplus
}
#endif

#endif
