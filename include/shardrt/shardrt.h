//===- shardrt.h - The C API of the shardc runtime ----------------*- C -*-===//
//
// A *program* is a loaded .shard file: immutable, and cheap to inspect. An
// *instance* is a program with ranks started and weights in their memory. A
// *group* runs collectives on your own tensors, among an instance's ranks.
//
// Errors. A function that can fail returns a `shardrt_error *`, which is null
// on success. Nothing throws, prints or ends the process.
//
// Ownership. You own each non-const handle that the library gives you, and pass
// it to its `_destroy` function, in any order; destroying null does nothing. A
// const pointer is borrowed, and lives as long as the handle it came from. The
// library keeps none of your pointers after a function returns, except for the
// tensors' data of a request.
//
// Threads. Any thread may call any function at any time, except on a handle
// that is being destroyed. Calls on one instance take turns, and so do all
// instances that have several GPUs in this process; there is no other global
// state, except where stated. An instance does not survive `fork`.
//
// Compatibility. Releases only add functions, enum values and trailing fields.
// So an `_info` struct is only ever reached through the library's pointer, and
// a struct that you fill starts with its size; zero is every field's default.
//
//===----------------------------------------------------------------------===//

#ifndef SHARDRT_SHARDRT_H
#define SHARDRT_SHARDRT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// NOLINTBEGIN(readability-identifier-naming)

#define SHARDRT_API __attribute__((visibility("default")))

/// Grows by one with each release that adds to this header.
#define SHARDRT_API_VERSION 2

/// The `SHARDRT_API_VERSION` of the loaded library.
SHARDRT_API uint32_t shardrt_api_version(void);

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

typedef struct shardrt_error shardrt_error;

typedef enum shardrt_error_code {
  /// A tensor, name or option is not what the program expects.
  SHARDRT_ERROR_INVALID_ARGUMENT = 1,
  /// A program or a safetensors file is damaged or malformed.
  SHARDRT_ERROR_INVALID_FILE = 2,
  /// The system refused a file, a thread or the like.
  SHARDRT_ERROR_SYSTEM = 3,
  SHARDRT_ERROR_OUT_OF_MEMORY = 4,
  /// This machine or this build lacks something.
  SHARDRT_ERROR_UNSUPPORTED = 5,
  /// A kernel met bad data, such as an index out of range.
  SHARDRT_ERROR_KERNEL = 6,
  /// A rank could not finish its schedule.
  SHARDRT_ERROR_ABORTED = 7,
  /// A queue is full. The same request may succeed later.
  SHARDRT_ERROR_BUSY = 8,
  SHARDRT_ERROR_CODE_MAX = INT32_MAX,
} shardrt_error_code;

/// For libraries on top of this one, which report their errors the same way.
/// It copies `message`, and never returns null.
SHARDRT_API shardrt_error *shardrt_error_create(shardrt_error_code code,
                                                const char *message);

SHARDRT_API shardrt_error_code shardrt_error_get_code(const shardrt_error *);
SHARDRT_API const char *shardrt_error_get_message(const shardrt_error *);
SHARDRT_API void shardrt_error_destroy(shardrt_error *);

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

typedef enum shardrt_dtype {
  /// A byte that holds 0 or 1.
  SHARDRT_BOOL = 0,
  SHARDRT_I8 = 1,
  SHARDRT_I16 = 2,
  SHARDRT_I32 = 3,
  SHARDRT_I64 = 4,
  SHARDRT_F16 = 5,
  SHARDRT_BF16 = 6,
  SHARDRT_F32 = 7,
  SHARDRT_F64 = 8,
  /// Groups move the unsigned types, but do not reduce them.
  SHARDRT_U8 = 9,
  SHARDRT_U16 = 10,
  SHARDRT_U32 = 11,
  SHARDRT_U64 = 12,
  /// Not a type: this leaves room for the values of later releases.
  SHARDRT_DTYPE_MAX = INT32_MAX,
} shardrt_dtype;

/// A whole tensor in your memory: dense, row-major and aligned to an element.
/// `data` may be null if there are no elements. This struct will never grow.
///
/// For a CUDA program, `data` is host memory, or memory of one of the
/// instance's GPUs. Those tensors of a call that are on a GPU are all on the
/// same one.
typedef struct shardrt_tensor {
  shardrt_dtype dtype;
  uint32_t num_dims;
  const int64_t *shape;
  void *data;
} shardrt_tensor;

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

typedef struct shardrt_program shardrt_program;

typedef enum shardrt_role {
  /// An input or an output of a call.
  SHARDRT_ROLE_VALUE = 0,
  /// Must be given before the first call; only training updates it.
  SHARDRT_ROLE_PARAMETER = 1,
  /// Must be given before the first call; calls may update it.
  SHARDRT_ROLE_BUFFER = 2,
  /// Zeros, unless it is given; calls may update it.
  SHARDRT_ROLE_STATE = 3,
  SHARDRT_ROLE_MAX = INT32_MAX,
} shardrt_role;

typedef enum shardrt_placement_kind {
  SHARDRT_REPLICATE = 0,
  SHARDRT_SHARD = 1,
  SHARDRT_PARTIAL = 2,
  SHARDRT_PLACEMENT_KIND_MAX = INT32_MAX,
} shardrt_placement_kind;

typedef enum shardrt_combiner {
  SHARDRT_SUM = 0,
  SHARDRT_AVG = 1,
  SHARDRT_MAX = 2,
  SHARDRT_MIN = 3,
  SHARDRT_PROD = 4,
  SHARDRT_COMBINER_MAX = INT32_MAX,
} shardrt_combiner;

/// What one mesh axis does to a tensor.
typedef struct shardrt_placement_info {
  shardrt_placement_kind kind;
  /// For `SHARDRT_SHARD`.
  uint32_t dim;
  /// For `SHARDRT_PARTIAL`.
  shardrt_combiner combiner;
} shardrt_placement_info;

typedef struct shardrt_tensor_info {
  const char *name;
  /// Where it was declared, as "file:line:column", or empty.
  const char *location;
  shardrt_role role;
  shardrt_dtype dtype;
  /// The whole shape at the symbols' lower and upper bounds.
  size_t num_dims;
  const int64_t *min_shape;
  const int64_t *max_shape;
  /// One for each mesh axis, or none if no placement describes the split.
  size_t num_placements;
  const shardrt_placement_info *const *placements;
  /// Null, unless this is an i64 scalar input whose value is a size. Then it
  /// names that symbol, and the input's `data` must be host memory.
  const char *symbol;
  /// Null, unless this is a quantized parameter. Then it names the format, as
  /// in "q4_0", and the tensor is i16[..., rows, groups, words].
  const char *quantization;
  /// Whether the floats that such a parameter stands for are
  /// [..., 32 * groups, rows], and not [..., rows, 32 * groups].
  int groups_columns;
} shardrt_tensor_info;

typedef struct shardrt_axis_info {
  const char *name;
  int64_t size;
} shardrt_axis_info;

/// A size that each call chooses, within inclusive bounds.
typedef struct shardrt_symbol_info {
  const char *name;
  int64_t min;
  int64_t max;
} shardrt_symbol_info;

typedef struct shardrt_entry_info {
  const char *name;
  size_t num_inputs;
  const shardrt_tensor_info *const *inputs;
  size_t num_outputs;
  const shardrt_tensor_info *const *outputs;
  /// Of the contractions on the busiest rank, at the symbols' upper bounds.
  uint64_t flops;
  /// What a rank holds in a call: its parts of the weights, the inputs and the
  /// outputs, and its temporaries.
  uint64_t peak_bytes;
} shardrt_entry_info;

typedef struct shardrt_program_info {
  /// "cpu" or "cuda".
  const char *target;
  /// The module that this was compiled from, as MLIR text.
  const char *source;
  /// Text that the front end left for itself.
  const char *metadata;
  /// Ranks are numbered over the axes in row-major order.
  size_t num_ranks;
  size_t num_axes;
  const shardrt_axis_info *const *axes;
  size_t num_symbols;
  const shardrt_symbol_info *const *symbols;
  /// The tensors that stay on the ranks, shared by all entry points.
  size_t num_weights;
  const shardrt_tensor_info *const *weights;
  size_t num_entries;
  const shardrt_entry_info *const *entries;
  /// Of the `SHARDRT_ROLE_PARAMETER` weights, on the rank that has most.
  uint64_t parameter_bytes;
} shardrt_program_info;

/// Reads a .shard file. This starts no ranks and runs none of the file's code,
/// so it works for any mesh and any processor.
SHARDRT_API shardrt_error *shardrt_program_load_file(const char *path,
                                                     shardrt_program **program);

/// Like `shardrt_program_load_file`, from a copy of the file's `size` bytes.
SHARDRT_API shardrt_error *
shardrt_program_load_memory(const void *data, size_t size,
                            shardrt_program **program);

/// Makes a program that is only a mesh, for groups that need no model. `target`
/// is "cpu" or "cuda".
SHARDRT_API shardrt_error *shardrt_program_create_empty(
    const char *target, size_t num_axes, const char *const *axis_names,
    const int64_t *axis_sizes, shardrt_program **program);

SHARDRT_API void shardrt_program_destroy(shardrt_program *);

SHARDRT_API const shardrt_program_info *
shardrt_program_get_info(const shardrt_program *);

/// Finds the entry point `name`. Null means "main", or else the only one.
SHARDRT_API shardrt_error *
shardrt_program_find_entry(const shardrt_program *, const char *name,
                           const shardrt_entry_info **entry);

typedef enum shardrt_call_flag {
  /// Lets a GPU round the operands of f32 matmuls to TF32, which has 11
  /// significant bits, and multiply them on tensor cores. A CPU ignores it.
  SHARDRT_CALL_ALLOW_TF32 = 1,
} shardrt_call_flag;

/// One call of an entry point. Outputs overlap neither inputs nor each other.
typedef struct shardrt_call {
  /// `sizeof(shardrt_call)`.
  size_t struct_size;
  /// A name for `shardrt_program_find_entry`.
  const char *entry;
  size_t num_inputs;
  const shardrt_tensor *inputs;
  size_t num_outputs;
  const shardrt_tensor *outputs;
  /// If tensors are on a GPU, a `CUstream` or `cudaStream_t` of its primary
  /// context. The call comes after the work that this stream has been given.
  /// Null is the GPU's legacy default stream. Host tensors wait for no stream,
  /// and must be complete when the call begins.
  void *stream;
  /// Null, or an element for each input. Where that is not null, it is the
  /// input's shard for each rank of this process, and the tensor in `inputs`
  /// has only the whole type, with null `data`. A rank works directly on its
  /// shard, if that is on its device, and on a GPU aligned to 16 bytes.
  const shardrt_tensor *const *input_shards;
  /// The same for the outputs. Shards of a partial value are not combined.
  const shardrt_tensor *const *output_shards;
  /// Any of `shardrt_call_flag`, joined with `|`.
  uint64_t flags;
} shardrt_call;

/// Writes the shapes that the outputs of `call` must have to `dims`, one after
/// another. `num_dims` is the sum of the outputs' `num_dims`. Of `call`, only
/// the entry point and the inputs' dtypes and shapes are read.
SHARDRT_API shardrt_error *
shardrt_program_infer_shapes(const shardrt_program *, const shardrt_call *call,
                             int64_t *dims, size_t num_dims);

/// Like `shardrt_program_infer_shapes`, for the shards that `rank` has of all
/// inputs and then all outputs.
SHARDRT_API shardrt_error *
shardrt_program_infer_shard_shapes(const shardrt_program *,
                                   const shardrt_call *call, size_t rank,
                                   int64_t *dims, size_t num_dims);

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

typedef struct shardrt_collectives shardrt_collectives;

typedef enum shardrt_collective_kind {
  SHARDRT_ALL_GATHER = 0,
  SHARDRT_ALL_REDUCE = 1,
  SHARDRT_REDUCE_SCATTER = 2,
  SHARDRT_ALL_TO_ALL = 3,
  /// An exchange in which each rank sends to at most one other rank.
  SHARDRT_PERMUTE = 4,
  SHARDRT_BROADCAST = 5,
  /// Not a kind: this leaves room for the values of later releases.
  SHARDRT_COLLECTIVE_KIND_MAX = INT32_MAX,
} shardrt_collective_kind;

/// "all_gather" and so on, or null if `kind` is none of them.
SHARDRT_API const char *shardrt_collective_kind_name(shardrt_collective_kind);

/// One transport operation.
typedef struct shardrt_collective_info {
  shardrt_collective_kind kind;
  uint32_t group_size;
  /// The largest of `rank_input_bytes`.
  uint64_t input_bytes;
  /// What each rank of the mesh puts in. An all-to-all counts a rank's own
  /// share, and a permute does not. Padding is never counted.
  const uint64_t *rank_input_bytes;
  /// The source line that made it necessary, and why.
  const char *location;
  const char *reason;
} shardrt_collective_info;

/// Lists what `call` would execute, in order, with every trip of a loop. Trips
/// that are alike share their elements, and take no memory. Of `call`, only the
/// entry point and the inputs' dtypes and shapes are read. If its `inputs` is
/// null, every symbol is at its upper bound.
SHARDRT_API shardrt_error *
shardrt_program_list_collectives(const shardrt_program *,
                                 const shardrt_call *call,
                                 shardrt_collectives **collectives);

SHARDRT_API size_t shardrt_collectives_count(const shardrt_collectives *);

/// Returns null if `index` is out of range.
SHARDRT_API const shardrt_collective_info *
shardrt_collectives_get(const shardrt_collectives *, size_t index);

SHARDRT_API void shardrt_collectives_destroy(shardrt_collectives *);

//===----------------------------------------------------------------------===//
// Instances
//===----------------------------------------------------------------------===//

typedef struct shardrt_instance shardrt_instance;

/// Makes a process one rank of a program, and not all of them. Each process
/// then creates an instance, and makes the same calls on it in the same order,
/// with the same whole tensors. Each gets the whole outputs. A call whose whole
/// inputs differ between processes is an invalid argument.
///
/// The processes meet through one of `all_gather`, `mpi_comm` and `nccl_comm`,
/// which only creating the instance uses. With none, they meet as the
/// environment variables of mpirun or torchrun say.
///
/// A kernel's error is reported by all. If one refuses a call, or they make
/// different ones, that is an invalid argument on all. After any other error in
/// a call they need new instances, and a process that has stalled may yet make
/// MPI or UCC use that call's tensors.
typedef struct shardrt_job {
  /// `sizeof(shardrt_job)`.
  size_t struct_size;
  /// Only with `all_gather`.
  size_t rank;
  size_t num_ranks;
  /// Fills `all` with the `size` bytes at `own` of each rank, in order, as
  /// `MPI_Allgather` does. Returns null, or a message that says why it could
  /// not. It is called a few times, on the thread that creates the instance,
  /// and needs a deadline of its own.
  const char *(*all_gather)(void *context, const void *own, void *all,
                            size_t size);
  void *context;
  /// The address of an `MPI_Comm` of Open MPI.
  const void *mpi_comm;
  /// An `ncclComm_t`, whose GPU the rank then uses.
  void *nccl_comm;
} shardrt_job;

typedef struct shardrt_transport_info {
  const char *name;
  /// The target of the programs whose ranks it connects.
  const char *target;
  /// Whether those may be in one process, and whether in a job.
  bool connects_threads;
  bool connects_processes;
  /// Null, or the only launcher that it works under.
  const char *launcher;
} shardrt_transport_info;

/// Lists the transports, also those that this build lacks. Returns null if
/// `index` is out of range.
SHARDRT_API const shardrt_transport_info *shardrt_get_transport(size_t index);

typedef struct shardrt_launcher_info {
  /// "torchrun" for whatever sets RANK and WORLD_SIZE, "mpirun", or null.
  const char *name;
  /// The processes that it has started, or 0 if it does not say.
  size_t num_ranks;
  /// This process's position among those of its host, or -1.
  int32_t local_rank;
} shardrt_launcher_info;

/// Reads from the environment what has started this process. The result lasts
/// until this thread calls the function again.
SHARDRT_API shardrt_error *
shardrt_detect_launcher(const shardrt_launcher_info **launcher);

/// Lets a signal end long waits, though the library installs no handler. While
/// this thread waits for another process or a GPU, or runs a program's loop, it
/// calls `check` about ten times a second. If that returns true, all such waits
/// and loops in the process fail with `SHARDRT_ERROR_ABORTED`. `check` must not
/// call the library. Null removes it.
SHARDRT_API void shardrt_set_interrupt_check(bool (*check)(void *context),
                                             void *context);

/// From now on, an instance whose ranks are all on one host keeps NCCL on
/// loopback, unless NCCL_SOCKET_IFNAME is set. NCCL settles that once for a
/// process, so call this only if nothing in it will use NCCL between hosts.
SHARDRT_API void shardrt_keep_to_loopback(void);

typedef struct shardrt_instance_options {
  /// `sizeof(shardrt_instance_options)`.
  size_t struct_size;
  /// "threads", "mpi" or "ucc" on CPUs, or "nccl" on GPUs. Null chooses one
  /// that suits the program and `job`.
  const char *transport;
  /// For a CUDA program, the GPU of each rank in this process. With none, rank
  /// r uses GPU r, or in a job the r-th rank of a host does.
  size_t num_devices;
  const int32_t *devices;
  /// How long to wait for a GPU or another process. 0 means ten minutes.
  uint64_t timeout_ms;
  /// Null means that all ranks are in this process, except that "mpi" and "ucc"
  /// imply a job from the environment, and so does "nccl" if there is one.
  const shardrt_job *job;
  /// For a CPU program, the threads that each rank computes on, up to 1,024. 0
  /// divides the process's cores among its ranks, but in a job means 1.
  size_t threads_per_rank;
} shardrt_instance_options;

/// Loads the program's native code, which must be trusted like any library, and
/// starts its ranks. `options` may be null.
SHARDRT_API shardrt_error *
shardrt_instance_create(const shardrt_program *,
                        const shardrt_instance_options *options,
                        shardrt_instance **instance);

/// Makes another handle of the same instance, which lives until all are
/// destroyed.
SHARDRT_API shardrt_error *shardrt_instance_share(shardrt_instance *,
                                                  shardrt_instance **instance);

/// In a job, this waits some seconds at most for the other processes.
SHARDRT_API void shardrt_instance_destroy(shardrt_instance *);

typedef struct shardrt_instance_info {
  /// The ranks that are in this process: all, or in a job one.
  size_t first_rank;
  size_t num_local_ranks;
  const shardrt_program_info *program;
} shardrt_instance_info;

SHARDRT_API const shardrt_instance_info *
shardrt_instance_get_info(const shardrt_instance *);

/// Grows by one with each call, and each loading or setting of weights, that
/// begins and is not refused. So the owner of a cache in the instance's state
/// can tell whether anything else may have changed it. This does not wait.
SHARDRT_API uint64_t shardrt_instance_get_revision(const shardrt_instance *);

/// Sets the weights from a safetensors file, an index of several, the folder of
/// a Hugging Face checkpoint, or a GGUF file. It must hold every parameter and
/// buffer, and may hold state. f32, f16 and bf16 convert to each other, and are
/// quantized for a parameter that is. A checkpoint of
/// another model is refused, as docs/checkpoints.md says, and no weight
/// changes. In a job, all processes take rank 0's weights, here and below. Of a
/// training checkpoint's folder, this takes all but the state.
SHARDRT_API shardrt_error *shardrt_instance_load_weights(shardrt_instance *,
                                                         const char *path);

/// Saves all weights, buffers and state to `folder`, which is created if need
/// be. Each rank writes its own part, so a job needs a shared file system. The
/// checkpoint that was there is replaced atomically: it stays whole after an
/// error, and if any process is killed. Other files in the folder stay too.
///
/// `metadata` is null, or UTF-8 text of yours that is saved with the tensors.
/// In a job, it is rank 0's.
SHARDRT_API shardrt_error *
shardrt_instance_save_checkpoint(shardrt_instance *, const char *folder,
                                 const char *metadata);

/// Restores what `shardrt_instance_save_checkpoint` has saved, on any mesh and
/// under any placements. A checkpoint that is damaged, or has other weights or
/// state than the program, is refused, and nothing changes.
///
/// `accept` may be null. It is shown the checkpoint's metadata, on this thread
/// and before anything changes, and returns null or a reason to refuse the
/// checkpoint. It must not use the instance. The load may still fail after it.
SHARDRT_API shardrt_error *shardrt_instance_load_checkpoint(
    shardrt_instance *, const char *folder,
    const char *(*accept)(void *context, const char *metadata), void *context);

/// Copies the whole tensor `value` to the ranks, as the weight `name`. A tensor
/// on a GPU is treated as in a call whose `stream` is null, here and below. A
/// quantized parameter takes its groups, or floats in host memory.
SHARDRT_API shardrt_error *
shardrt_instance_set_weight(shardrt_instance *, const char *name,
                            const shardrt_tensor *value);

/// Copies the weight `name` from the ranks, into the whole tensor `value`.
SHARDRT_API shardrt_error *
shardrt_instance_get_weight(shardrt_instance *, const char *name,
                            const shardrt_tensor *value);

/// Runs `call`, and returns when its outputs are complete. A call with an
/// invalid argument changes nothing. After any other error, its outputs and the
/// weights that it updates are unspecified.
///
/// The instance remains usable, unless a GPU has failed or never finishes. Then
/// all later calls fail, and that GPU may still be using the call's tensors.
SHARDRT_API shardrt_error *shardrt_instance_run(shardrt_instance *,
                                                const shardrt_call *call);

/// A call, on an instance or a group, that has been started.
typedef struct shardrt_request shardrt_request;

/// Like `shardrt_instance_run`, but does not wait for the outputs. An error in
/// `call` is the request's. An instance's requests take effect in order, and
/// before its later calls. One still runs if a kernel of an earlier one fails.
///
/// `call` and its arrays are yours again on return. The tensors' data is the
/// library's until the request is done: do not write or free an input, nor
/// touch an output. You may pass either to a later call of the same instance,
/// which behaves as if this one had ended. No stream of yours waits for it.
///
/// GPUs hold two calls at a time. This waits for room, for large tensors to
/// pass between host and GPU, and during a trace for the whole call. If a GPU
/// or the transport fails, so do both calls.
SHARDRT_API shardrt_error *shardrt_instance_start(shardrt_instance *,
                                                  const shardrt_call *call,
                                                  shardrt_request **request);

/// A request is done, for you, once this has returned true or one of the two
/// functions below has returned.
SHARDRT_API bool shardrt_request_is_done(const shardrt_request *);

/// Returns what `shardrt_instance_run` or `shardrt_group_run` would have, each
/// time that it is called.
SHARDRT_API shardrt_error *shardrt_request_wait(const shardrt_request *);

/// Waits until the request is done.
SHARDRT_API void shardrt_request_destroy(shardrt_request *);

/// In a job, takes the place of a call that this process will not make, so that
/// the others' fail with `reason` and all stay in step. Else it does nothing.
SHARDRT_API shardrt_error *shardrt_instance_refuse_call(shardrt_instance *,
                                                        const char *reason);

/// Reports how many operations of `kind` one rank has handed to the transport
/// since the instance was created, and how many bytes it put into them.
SHARDRT_API shardrt_error *
shardrt_instance_get_traffic(shardrt_instance *, size_t rank,
                             shardrt_collective_kind kind, uint64_t *operations,
                             uint64_t *bytes);

/// From now on, records when each rank of this process runs each step and each
/// collective. The later trips of a long loop are recorded as one step. This
/// replaces a trace that has not been stopped.
SHARDRT_API shardrt_error *shardrt_instance_start_trace(shardrt_instance *);

/// Ends the trace, and writes it in Chrome's trace format unless `path` is
/// null. If the file cannot be written, the trace goes on.
SHARDRT_API shardrt_error *shardrt_instance_stop_trace(shardrt_instance *,
                                                       const char *path);

//===----------------------------------------------------------------------===//
// Groups
//===----------------------------------------------------------------------===//

/// For each rank of this process, the ranks that differ from it only along some
/// mesh axes. A member's *position* is its index among them.
///
/// A call on a group serves all ranks of this process, so its arrays have an
/// element for each. In a job, all members make the same calls in the same
/// order, counting those on the instance and its other groups. If one passes
/// an invalid argument, or they do not fit together, the call fails on all,
/// writes nothing, and leaves the group usable.
typedef struct shardrt_group shardrt_group;

/// No `axes` mean all of them. In a job, all processes call this together.
SHARDRT_API shardrt_error *shardrt_group_create(shardrt_instance *,
                                                size_t num_axes,
                                                const char *const *axes,
                                                shardrt_group **group);

SHARDRT_API void shardrt_group_destroy(shardrt_group *);

typedef struct shardrt_group_info {
  size_t size;
  size_t num_local_ranks;
  const size_t *positions;
  /// For each local rank, the `size` ranks of its group, in ascending order.
  const size_t *const *members;
} shardrt_group_info;

SHARDRT_API const shardrt_group_info *
shardrt_group_get_info(const shardrt_group *);

typedef enum shardrt_wire_format {
  SHARDRT_WIRE_EXACT = 0,
  SHARDRT_WIRE_E4M3 = 1,
  SHARDRT_WIRE_E5M2 = 2,
  SHARDRT_WIRE_FORMAT_MAX = INT32_MAX,
} shardrt_wire_format;

/// A collective on your own tensors, which are cut and joined along dimension
/// 0, in the order of the positions. A tensor without dimensions is one row.
///
///   kind            a member's output
///   all_reduce      what `combiner` makes of all inputs
///   reduce_scatter  its rows of that, as many as the output has
///   all_gather      the rows of all inputs, however many each has
///   all_to_all      its piece of each input
///   permute         the input of the member that has it as its target
///   broadcast       the input of `root`; the other inputs are not read
///
/// An output overlaps no other tensor, except that in an all-reduce or a
/// broadcast it may be the rank's input. For a CUDA program, each tensor is on
/// the host or on the GPU of its rank.
typedef struct shardrt_group_call {
  /// `sizeof(shardrt_group_call)`.
  size_t struct_size;
  shardrt_collective_kind kind;
  size_t num_local_ranks;
  const shardrt_tensor *inputs;
  const shardrt_tensor *outputs;
  shardrt_combiner combiner;
  /// Floats may travel as fp8, except in a broadcast, a max, a min or a
  /// product.
  shardrt_wire_format wire_format;
  /// A position.
  size_t root;
  /// For a permute, the target of each position: each position once.
  const size_t *targets;
  /// For an all-to-all, each local rank's rows for each position. Null cuts the
  /// inputs as `torch.chunk` does.
  const int64_t *const *splits;
  /// Null, or for each local rank a stream as in `shardrt_call`.
  void *const *streams;
} shardrt_group_call;

/// Returns when the outputs are complete.
SHARDRT_API shardrt_error *shardrt_group_run(shardrt_group *,
                                             const shardrt_group_call *call);

/// As `shardrt_instance_refuse_call`, for the members of the group.
SHARDRT_API shardrt_error *shardrt_group_refuse_call(shardrt_group *,
                                                     const char *reason);

/// Returns at once, and uses the tensors' data until the request is done. An
/// instance's requests run in order, and before its later calls. An error in
/// `call` is the request's.
SHARDRT_API shardrt_error *shardrt_group_start(shardrt_group *,
                                               const shardrt_group_call *call,
                                               shardrt_request **request);

/// Tensors with distinct names. This struct will never grow.
typedef struct shardrt_data {
  size_t num_tensors;
  const char *const *names;
  const shardrt_tensor *tensors;
} shardrt_data;

typedef struct shardrt_data_call {
  /// `sizeof(shardrt_data_call)`.
  size_t struct_size;
  /// A position.
  size_t root;
  size_t num_local_ranks;
  /// Only a root's element is read. It may be null in a process without one.
  const shardrt_data *data;
  /// Null, or the dtype that every tensor must have.
  const shardrt_dtype *dtype;
  /// As in `shardrt_group_call`.
  void *const *streams;
} shardrt_data_call;

/// What a broadcast of data has delivered, in host memory.
typedef struct shardrt_received shardrt_received;

/// Gives every member, the root too, a copy of the root's tensors, of which the
/// others need know nothing. It takes two transport operations, however many
/// tensors there are.
SHARDRT_API shardrt_error *
shardrt_group_broadcast_data(shardrt_group *, const shardrt_data_call *call,
                             shardrt_received **received);

/// Returns null if `local_rank` is out of range. You may write to the tensors.
SHARDRT_API const shardrt_data *shardrt_received_get(const shardrt_received *,
                                                     size_t local_rank);

SHARDRT_API void shardrt_received_destroy(shardrt_received *);

// NOLINTEND(readability-identifier-naming)

#ifdef __cplusplus
} // extern "C"
#endif

#endif // SHARDRT_SHARDRT_H
