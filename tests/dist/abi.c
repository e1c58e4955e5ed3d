/* The C ABI as released. This file stops compiling when relight.h breaks a program that was built
 * against it. Add to it when the ABI grows. Change no line but a struct's SIZE. */
#include "relight/relight.h"

#define FIELD(owner, offset, type, name)                                                \
  _Static_assert(offsetof(owner, name) == offset &&                                     \
                     __builtin_types_compatible_p(__typeof__(((owner*)0)->name), type), \
                 #owner "." #name " has moved or changed its type")
#define SIZE(type, bytes) _Static_assert(sizeof(type) == bytes, #type " has another size")
#define VALUE(name, value) _Static_assert(name == value, #name " has another value")

/* A second declaration of another type is an error. */
typedef int (*relight_minimum_fn)(void*, int64_t*, size_t);
typedef int (*relight_save_fn)(void*, const void**, size_t*);
typedef int (*relight_load_fn)(void*, const void*, size_t);
typedef int (*relight_hook_fn)(void*, int64_t);

const char* relight_version(void);
const char* relight_last_error(void);
int relight_supervise(int, char* const*);
int relight_choose_in_place(const char*, int*);
int relight_will_resume(const char*, int*);
int relight_is_standby(void);
int relight_is_repeat(void);
int relight_reject_step(const char*);
void relight_give_up(void);
int relight_log_open(relight_run*, const char*, relight_log**);
int relight_log_write(relight_log*, const void*, size_t);
FILE* relight_log_file(relight_log*);
void relight_log_close(relight_log*);
int relight_checkpoint_open(const char*, relight_checkpoint**);
void relight_checkpoint_close(relight_checkpoint*);
int64_t relight_checkpoint_step(const relight_checkpoint*);
size_t relight_checkpoint_count(const relight_checkpoint*);
int relight_checkpoint_entry(const relight_checkpoint*, size_t, relight_tensor*);
int relight_checkpoint_read(relight_checkpoint*, const relight_tensor*);
int relight_audits(relight_run*);
int relight_audit_begin(relight_run*, int, int*);
int relight_audit_end(relight_run*, int*);
int relight_audit_changed(relight_run*, const char*);
int relight_audit_go_back(relight_run*);
int relight_audit_ignore(relight_run*, const char*);
int relight_audit_loss(relight_run*, double);
void relight_suspend_hang_timeout(void);
void relight_resume_hang_timeout(void);
void relight_note_source(const char*);
void relight_refuse(int, const char*);
void relight_go_unprotected(void);
int relight_program_ended(int);
void relight_return_stop(relight_run*);
int relight_settle_seed(relight_run*, uint32_t, int64_t);
int relight_run_open(const relight_run_options*, relight_run**);
int relight_run_preview(const relight_run_options*, const char**, const char**, int*);
void relight_run_close(relight_run*);
int relight_add_stream(relight_run*, void*);
int relight_track(relight_run*, const relight_tensor*);
int relight_track_blob(relight_run*, const char*, relight_save_fn, relight_load_fn, void*);
int relight_scan_as(relight_run*, const char*, int32_t);
int relight_untrack(relight_run*, const char*);
int relight_saved_count(relight_run*, size_t*);
int relight_saved_entry(relight_run*, size_t, relight_tensor*);
int relight_saved_read(relight_run*, const char*, void*, size_t);
int relight_on_restore(relight_run*, relight_hook_fn, void*);
int relight_on_skip(relight_run*, relight_hook_fn, void*);
int relight_on_refresh(relight_run*, relight_hook_fn, void*);
int relight_digest(relight_run*, uint64_t*);
int relight_restore(relight_run*, int64_t, int64_t*, int*);
int relight_step_done(relight_run*, int64_t*, int*);
int relight_finish(relight_run*, int);
int relight_leave_loop(relight_run*, int);
int relight_ranks(relight_run*, int32_t*, int32_t*, int32_t*);
int relight_allows_changes(const relight_run*);
int relight_next_epoch(relight_run*, int64_t, int64_t*, int*);
int relight_next_batch(relight_run*, int64_t, int64_t*, int*);
int relight_leave_batches(relight_run*);
void relight_abandon_batches(relight_run*);
int64_t relight_inner_loops(const relight_run*);
int64_t relight_loop_to_reenter(const relight_run*);
int64_t relight_step(const relight_run*);
int relight_before_update(relight_run*);
int relight_still_reads(const relight_run*);
int relight_saved_move(relight_run*, const char*);
int relight_on_trim_cache(relight_run*, relight_hook_fn, void*);
int relight_save(relight_run*);
int relight_metric(relight_run*, const char*, double);
int relight_call_failed(int32_t, int32_t, const char*, const char*, const char*, int32_t);
void relight_probe(const char*);
void relight_scope_enter(void*, const char*);
void relight_scope_leave(void*);

FIELD(relight_run_options, 0, size_t, size);
FIELD(relight_run_options, 8, const char*, dir);
FIELD(relight_run_options, 16, void*, stream);
FIELD(relight_run_options, 24, int32_t, uses_cuda);
FIELD(relight_run_options, 32, const char*, fingerprint);
FIELD(relight_run_options, 40, const char* const*, settings);
FIELD(relight_run_options, 48, size_t, setting_count);
FIELD(relight_run_options, 56, relight_minimum_fn, minimum);
FIELD(relight_run_options, 64, void*, minimum_user);
FIELD(relight_run_options, 72, int32_t, rank);
FIELD(relight_run_options, 76, int32_t, ranks);
FIELD(relight_run_options, 80, const char*, program);
FIELD(relight_run_options, 88, const char* const*, arguments);
FIELD(relight_run_options, 96, size_t, argument_count);
SIZE(relight_run_options, 104);

FIELD(relight_tensor, 0, size_t, size);
FIELD(relight_tensor, 8, const char*, name);
FIELD(relight_tensor, 16, void*, data);
FIELD(relight_tensor, 24, int32_t, dtype);
FIELD(relight_tensor, 28, uint32_t, flags);
FIELD(relight_tensor, 32, const int64_t*, shape);
FIELD(relight_tensor, 40, size_t, rank);
FIELD(relight_tensor, 48, const int64_t*, whole_shape);
FIELD(relight_tensor, 56, const int64_t*, offset);
SIZE(relight_tensor, 64);

VALUE(RELIGHT_U8, 0);
VALUE(RELIGHT_I8, 1);
VALUE(RELIGHT_U16, 2);
VALUE(RELIGHT_I16, 3);
VALUE(RELIGHT_U32, 4);
VALUE(RELIGHT_I32, 5);
VALUE(RELIGHT_U64, 6);
VALUE(RELIGHT_I64, 7);
VALUE(RELIGHT_F16, 8);
VALUE(RELIGHT_BF16, 9);
VALUE(RELIGHT_F32, 10);
VALUE(RELIGHT_F64, 11);
VALUE(RELIGHT_BOOL, 12);
VALUE(RELIGHT_F8_E4M3, 13);
VALUE(RELIGHT_F8_E5M2, 14);

VALUE(RELIGHT_ALLOW_NON_FINITE, 1);
VALUE(RELIGHT_PLAIN_VALUE, 2);
VALUE(RELIGHT_FROZEN, 4);
VALUE(RELIGHT_REPLICATED, 8);
VALUE(RELIGHT_RANK_LOCAL, 16);
VALUE(RELIGHT_MAYBE_FROZEN, 32);

VALUE(RELIGHT_API_CUDA_RUNTIME, 0);
VALUE(RELIGHT_API_CUDA_DRIVER, 1);
VALUE(RELIGHT_API_CUBLAS, 2);
VALUE(RELIGHT_API_CUDNN, 3);
VALUE(RELIGHT_API_NCCL, 4);
VALUE(RELIGHT_API_CURAND, 5);
VALUE(RELIGHT_API_CUFFT, 6);
VALUE(RELIGHT_API_CUSPARSE, 7);
VALUE(RELIGHT_API_CUSOLVER, 8);
