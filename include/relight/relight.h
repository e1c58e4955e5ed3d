/* Relight's C ABI. relight.hpp and cuda.hpp are written over it.
 *
 * A function that returns int gives 0 on success. Otherwise it gives the exit code that suits the
 * error (64 misuse, 65 a bad or mismatched checkpoint, 74 could not save, 78 environment, 1 any
 * other), and relight_last_error() says more. No function returns once it has found the CUDA
 * context dead: the process reports the fault and ends, and its successor resumes.
 *
 * Structs begin with their size and only grow. Zero one, then set `size` to its sizeof. */
#ifndef RELIGHT_RELIGHT_H_
#define RELIGHT_RELIGHT_H_

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

const char* relight_version(void);

/* The calling thread's latest error. Valid until its next call. */
const char* relight_last_error(void);

/* ---- The process ---- */

/* Turns this process into a supervisor that runs the same command as its worker. Returns only in
 * a worker, or on error. Call it first in main, before CUDA is touched. Under a debugger or a
 * profiler, or with RELIGHT_SUPERVISE=0, it says so and returns: the program runs in place. */
int relight_supervise(int argc, char* const* argv);

/* For an interpreter that starts its own supervisor: makes that same choice. `tool` names a
 * debugger or a profiler that only the interpreter can see. It may be NULL. */
int relight_choose_in_place(const char* tool, int* in_place);

/* Whether a run in `dir` will resume from saved state. Callable before the run is opened. */
int relight_will_resume(const char* dir, int* resumes);

/* Nonzero while this process is a standby that has not taken over. */
int relight_is_standby(void);

/* Nest freely. While suspended, no silence counts as a hang. */
void relight_suspend_hang_timeout(void);
void relight_resume_hang_timeout(void);

/* For an interpreter: the program has loaded code from this absolute path. If that changes, the
 * run is not restarted. */
void relight_note_source(const char* path);

/* For an interpreter: an error of its own that no restart would mend, should the process now fail.
 */
void relight_refuse(int exit_code, const char* message);

/* For an interpreter: the unedited script that it protected trains on without that. The command is
 * not restarted, and the run under way is never resumed. */
void relight_go_unprotected(void);

/* For a process that outlives its programs, such as a notebook's: does what an exit would. */
int relight_program_ended(int exit_code);

/* ---- A run. One at a time in a process, used from one thread at a time. ---- */

typedef struct relight_run relight_run;

/* The trainer's own collective: replaces each of `values`, in host memory, with its least over all
 * ranks. Returns 0 once that is done. Every rank calls it at the same points, between steps. */
typedef int (*relight_minimum_fn)(void* user, int64_t* values, size_t count);

typedef struct relight_run_options {
  size_t size;
  const char* dir;
  /* The cudaStream_t that trains. NULL is the legacy default stream. */
  void* stream;
  /* Nonzero for a GPU trainer. Otherwise the first tracked GPU memory makes it one. */
  int32_t uses_cuda;
  /* Describes the configuration. State saved under another fingerprint is refused. */
  const char* fingerprint;
  /* Options of `relight run`, as "checkpoint-every=100". Flags and the environment beat them. */
  const char* const* settings;
  size_t setting_count;
  /* With `minimum`, this process is one rank of a job whose ranks all open the run. If `ranks` is
   * 0, both numbers come from the variables of torchrun, Open MPI or Slurm. */
  relight_minimum_fn minimum;
  void* minimum_user;
  int32_t rank;
  int32_t ranks;
  /* For an interpreter: a text that changes with the program, and the program's arguments. If
   * `program` is NULL, the executable and the process's own arguments count. */
  const char* program;
  const char* const* arguments;
  size_t argument_count;
} relight_run_options;

int relight_run_open(const relight_run_options* options, relight_run** run);

/* What a run would have if it were opened with `options`, merged with the flags and the
 * environment: its directory, its mirror or "", and whether the command begins from saved state.
 * The texts last until the next call. While a run is open, nothing is merged: it gives
 * `options->dir` and no mirror. */
int relight_run_preview(const relight_run_options* options, const char** dir, const char** mirror,
                        int* resumes);

/* If a loop with no total was never finished, this saves the state of its last relight_step_done,
 * provided that the tracked memory is still there. */
void relight_run_close(relight_run* run);

/* After a stop, the loop's functions then return 75 or 130 rather than call exit. The caller
 * cleans up and exits, and must not take the run for finished. */
void relight_return_stop(relight_run* run);

/* For a program that seeded its generators with _RELIGHT_SEED, here `launched`, and keeps that in
 * its state. `saved` is the one in the saved state, or -1. If the run has another seed, this does
 * not return, and the program is started again. Call it before the restore. */
int relight_settle_seed(relight_run* run, uint32_t launched, int64_t saved);

/* This process's rank, the number of ranks, and how many ranks saved the restored state: 0 before
 * the restore hooks run, and in a new run. A rank from that number up has the values of rank
 * `rank % saved_ranks`, and should seed its own generators anew in a restore hook. */
int relight_ranks(relight_run* run, int32_t* rank, int32_t* ranks, int32_t* saved_ranks);

/* Nonzero if the user has allowed the run to go on under changed settings. */
int relight_allows_changes(const relight_run* run);

/* Names another stream that writes tracked state. Snapshots wait for it, and it for them. */
int relight_add_stream(relight_run* run, void* stream);

/* ---- Tracked state ---- */

typedef enum relight_dtype {
  RELIGHT_U8 = 0,
  RELIGHT_I8 = 1,
  RELIGHT_U16 = 2,
  RELIGHT_I16 = 3,
  RELIGHT_U32 = 4,
  RELIGHT_I32 = 5,
  RELIGHT_U64 = 6,
  RELIGHT_I64 = 7,
  RELIGHT_F16 = 8,
  RELIGHT_BF16 = 9,
  RELIGHT_F32 = 10,
  RELIGHT_F64 = 11,
  RELIGHT_BOOL = 12,
  RELIGHT_F8_E4M3 = 13,
  RELIGHT_F8_E5M2 = 14
} relight_dtype;

enum {
  RELIGHT_ALLOW_NON_FINITE = 1, /* NaN and infinity in it are no fault. */
  RELIGHT_PLAIN_VALUE = 2,      /* A variable, not a tensor. It may hold anything. */
  RELIGHT_FROZEN = 4,           /* It should not change in the loop, and is then saved only once. */
  /* With several ranks, a tensor is a shard, unless it is: */
  RELIGHT_REPLICATED = 8,  /* the same on every rank, and so written once; or */
  RELIGHT_RANK_LOCAL = 16, /* the rank's own, but another's would do. So are values and blobs. */
  /* A guess that it is frozen. There is no warning if it changes. */
  RELIGHT_MAYBE_FROZEN = 32
};

typedef struct relight_tensor {
  size_t size;
  const char* name;
  void* data; /* Contiguous device, managed or host memory. Borrowed. */
  int32_t dtype;
  uint32_t flags;
  const int64_t* shape;
  size_t rank;
  /* For a shard: the shape of the whole tensor, and the index there of the shard's first element.
   * Each has `rank` numbers. With them any number of ranks can load it, and otherwise only as many
   * as saved it. A rank that has none of the elements tracks an empty shard. */
  const int64_t* whole_shape;
  const int64_t* offset;
} relight_tensor;

/* Tracks a tensor. In the loop, tracking a name again gives it a new address or shape; before the
 * loop, untrack it first. Tensors with the same address and size are stored once. */
int relight_track(relight_run* run, const relight_tensor* tensor);

/* Both return 0 on success. What `save` gives must stay valid until its next call. */
typedef int (*relight_save_fn)(void* user, const void** data, size_t* length);
typedef int (*relight_load_fn)(void* user, const void* data, size_t length);

/* Tracks bytes whose length may change. */
int relight_track_blob(relight_run* run, const char* name, relight_save_fn save,
                       relight_load_fn load, void* user);

/* Has a tracked value or blob scanned for NaN like a tensor of `dtype`. An integer type ends that.
 */
int relight_scan_as(relight_run* run, const char* name, int32_t dtype);

int relight_untrack(relight_run* run, const char* name);

/* Before the restore: describes the entries of the state that will be restored, so that their
 * destinations can be made. `data` is NULL; the rest is valid until the restore. Only a
 * trainer that asks may add, drop or reshape entries in the loop. Of a shard that another number of
 * ranks saved, only the dtype and the whole shape apply. */
int relight_saved_count(relight_run* run, size_t* count);
int relight_saved_entry(relight_run* run, size_t index, relight_tensor* entry);
/* Copies a saved entry into host memory. `length` must be its size. */
int relight_saved_read(relight_run* run, const char* name, void* data, size_t length);
/* Optional, once an entry's destination is tracked and before the next is allocated. A rescued
 * state and its destinations may not fit in GPU memory together, so this moves the entry there at
 * once. Leave the destination alone until the loop's first step. */
int relight_saved_move(relight_run* run, const char* name);

/* Called with the step after each restore of saved state, or in place of a step that is skipped.
 * Returns 0 on success. */
typedef int (*relight_hook_fn)(void* user, int64_t step);
int relight_on_restore(relight_run* run, relight_hook_fn hook, void* user);
int relight_on_skip(relight_run* run, relight_hook_fn hook, void* user);

/* Called just before Relight reads or writes tracked memory: for a snapshot, a restore or a digest.
 * It may track and untrack, so that state which moves in every step is followed only when that
 * matters. Returns 0 on success. */
int relight_on_refresh(relight_run* run, relight_hook_fn hook, void* user);

/* For a trainer whose allocator caches GPU memory. Called with a number of bytes in place of the
 * step. If that many are spare even at the trainer's peak, it should free its cache. */
int relight_on_trim_cache(relight_run* run, relight_hook_fn hook, void* user);

/* A checksum over the names and bytes of all tracked state. Waits for the stream. */
int relight_digest(relight_run* run, uint64_t* digest);

/* ---- The loop. After a stop signal these save and call exit instead of returning. ---- */

/* Restores the newest state that verifies, and gives the step to do first. `total_steps` is 0 if
 * unknown. `*more` is 0 if nothing is left to do. */
int relight_restore(relight_run* run, int64_t total_steps, int64_t* step, int* more);

/* Call it once the step's work is queued. It gives the next step, and at `total_steps` it finishes
 * the run. */
int relight_step_done(relight_run* run, int64_t* step, int* more);

/* Ends the run here and saves its final state. `mid_step` is nonzero if the current step has
 * begun; it then counts as done. */
int relight_finish(relight_run* run, int mid_step);

/* For a caller that cannot tell a `break` from an error: the innermost loop was left. If that is
 * the outermost, the state is saved to be read, and the newest whole one to be resumed from. */
int relight_leave_loop(relight_run* run, int mid_step);

/* Epoch loops, in place of relight_restore and relight_step_done. Each call gives the next epoch
 * or batch; the first relight_next_epoch restores. A batch is a step. relight_leave_batches ends an
 * inner loop early. Where the number of batches is unknown, pass INT64_MAX; once a batch turns out
 * not to exist, pass -1, which ends the inner loop without counting it. */
int relight_next_epoch(relight_run* run, int64_t total_epochs, int64_t* epoch, int* more);
int relight_next_batch(relight_run* run, int64_t total_batches, int64_t* batch, int* more);
int relight_leave_batches(relight_run* run);
/* The same with no boundary: after an error in mid-batch, or once the code behind the loop ran. */
void relight_abandon_batches(relight_run* run);

/* How many inner loops of this epoch have ended, which is the number of the next. */
int64_t relight_inner_loops(const relight_run* run);
/* After a resume in mid-epoch, the epoch's code runs again up to the inner loop that the state was
 * saved in, whose first relight_next_batch restores once more. Until then this gives that loop's
 * number, and otherwise -1. */
int64_t relight_loop_to_reenter(const relight_run* run);

/* The step under way, which is also the number of steps done. */
int64_t relight_step(const relight_run* run);

/* Optional: says that most tracked GPU state is about to change, as in an optimizer's step. Where
 * no device slot fits, a snapshot can then overlap the forward and backward pass, and a fault there
 * can be rescued. An entry that changes earlier is noticed, and is copied first from then on. */
int relight_before_update(relight_run* run);
/* Nonzero while a snapshot reads tracked memory that does not come from cudaMalloc. It must stay
 * mapped until this gives 0, as it does after relight_before_update. */
int relight_still_reads(const relight_run* run);

/* Asks for a checkpoint at the next step boundary. */
int relight_save(relight_run* run);

/* Records a measurement of the state that the next step boundary will see. */
int relight_metric(relight_run* run, const char* name, double value);

/* ---- Steps that go wrong with no error. For the training thread. ---- */

/* Nonzero while --audit runs a step again. A repeat must change tracked state as the first run did,
 * but may leave out its output. Also nonzero in the restore hooks of an audit. */
int relight_is_repeat(void);

/* Declares the step under way bad. The process ends, and the run goes back to an earlier state.
 * Returns only on error. */
int relight_reject_step(const char* reason);

/* The trainer leaves its loop over an error of its own. If a NaN has appeared in tracked state,
 * this does not return: that is the fault. An exit in mid-step needs no call. */
void relight_give_up(void);

/* For an interpreter, which marks the work of each step itself while relight_audits is nonzero.
 * `*repeats` says that the step will run again, and `may_span` that the loop can go back over
 * several steps. With `*goes_back`, the relight_saved functions describe the state to go back to.
 * The caller gives that a place and calls relight_audit_go_back, which runs the restore hooks. */
int relight_audits(relight_run* run);
int relight_audit_begin(relight_run* run, int may_span, int* repeats);
int relight_audit_end(relight_run* run, int* goes_back);
/* Nonzero if an entry whose name begins with `prefix` differs from that state. */
int relight_audit_changed(relight_run* run, const char* prefix);
int relight_audit_go_back(relight_run* run);
/* Has such entries put back, but not compared. */
int relight_audit_ignore(relight_run* run, const char* prefix);
/* Reports a loss to the audit alone. */
int relight_audit_loss(relight_run* run, double loss);

/* ---- Logs that go back with the state, and so hold each step's lines once. ---- */

typedef struct relight_log relight_log;

/* Before the loop. What is written until then is the header, which a resume leaves out. Opening
 * the same path again, even in the loop, gives another handle to the same log. */
int relight_log_open(relight_run* run, const char* path, relight_log** log);
/* Thread-safe. It needs no flush. */
int relight_log_write(relight_log* log, const void* data, size_t length);
/* A stream for fprintf, which closes with `log`. NULL if there is no memory for one. */
FILE* relight_log_file(relight_log* log);
/* Before or after the run is closed. */
void relight_log_close(relight_log* log);

/* ---- Reading a checkpoint. It needs no run, and changes no file. One thread at a time. ---- */

typedef struct relight_checkpoint relight_checkpoint;

/* `path` is a checkpoint's folder, or a run directory, a mirror or an address. Of those, the newest
 * checkpoint that verifies is opened. */
int relight_checkpoint_open(const char* path, relight_checkpoint** checkpoint);
void relight_checkpoint_close(relight_checkpoint* checkpoint);

/* The number of steps that were done. */
int64_t relight_checkpoint_step(const relight_checkpoint* checkpoint);

/* The entries, by name. Shards are described as their whole, and a blob as RELIGHT_U8. `data` is
 * NULL; the rest is valid until the checkpoint is closed. */
size_t relight_checkpoint_count(const relight_checkpoint* checkpoint);
int relight_checkpoint_entry(const relight_checkpoint* checkpoint, size_t index,
                             relight_tensor* entry);

/* Fills host or GPU memory, and waits for that. The dtype must be the entry's, and so must the
 * shape, unless it is only the number of elements. Of a blob, only the size counts. With a whole
 * shape and an offset, that shard is read. */
int relight_checkpoint_read(relight_checkpoint* checkpoint, const relight_tensor* into);

/* ---- Checks and scopes. Thread-safe, and usable with no run. ---- */

typedef enum relight_api {
  RELIGHT_API_CUDA_RUNTIME = 0,
  RELIGHT_API_CUDA_DRIVER = 1,
  RELIGHT_API_CUBLAS = 2,
  RELIGHT_API_CUDNN = 3,
  RELIGHT_API_NCCL = 4,
  RELIGHT_API_CURAND = 5,
  RELIGHT_API_CUFFT = 6,
  RELIGHT_API_CUSPARSE = 7,
  RELIGHT_API_CUSOLVER = 8
} relight_api;

/* Judges a call's failure, without synchronizing. Does not return if the context is dead. Otherwise
 * returns 1, with the error described in relight_last_error(). `status_name` may be NULL. */
int relight_call_failed(int32_t api, int32_t status, const char* status_name, const char* call,
                        const char* file, int32_t line);

/* Returns if the context is alive, or if there is none. */
void relight_probe(const char* noticed_by);

/* Has the GPU mark, in stream order, that the work queued until relight_scope_leave belongs to
 * `name`. Scopes nest, and can be captured in a graph. The stream's context must be current. */
void relight_scope_enter(void* stream, const char* name);
void relight_scope_leave(void* stream);

#ifdef __cplusplus
}
#endif

#endif /* RELIGHT_RELIGHT_H_ */
