#include "recovery/classify/signatures.h"

namespace relight::classify {
namespace {

constexpr std::string_view kWrongArchitecture =
    "The code was not built for this GPU's architecture. Rebuild it for this GPU (nvcc -arch, "
    "TORCH_CUDA_ARCH_LIST) or install a build that covers it; `relight doctor` shows both sides.";
constexpr std::string_view kOldDriver =
    "The NVIDIA driver does not fit the CUDA version that the program was built with. Update the "
    "driver (and reboot), or install a build for an older CUDA; `relight doctor` shows both.";
constexpr std::string_view kNoGpu =
    "The program found no GPU that it can use. Check nvidia-smi, CUDA_VISIBLE_DEVICES, the "
    "container's or job's GPU request, and that the framework is a CUDA build.";
constexpr std::string_view kBadLibrary =
    "A shared library is missing or of the wrong version. Look for a second copy on "
    "LD_LIBRARY_PATH and rebuild extensions against the installed framework; `relight doctor` "
    "lists what gets loaded.";
constexpr std::string_view kDiskFull =
    "The disk or the quota is full. Free some space or keep fewer checkpoints, then resume. The "
    "file that was being written is probably cut short.";
constexpr std::string_view kDiverged =
    "The program stopped itself because training diverged. Resume from an earlier checkpoint with "
    "a lower learning rate, clip gradients, and prefer bfloat16 to float16.";
constexpr std::string_view kBadCheckpoint =
    "A checkpoint is cut short or damaged. Resume from the one before it.";
constexpr std::string_view kTimeLimit =
    "The scheduler ended the job. Submit it again to resume from the last checkpoint.";
constexpr std::string_view kLaunchTimeout =
    "A kernel ran longer than the display's watchdog allows. Use a GPU that drives no display, or "
    "shorter kernels.";
constexpr std::string_view kNcclCuda =
    "A CUDA call failed inside NCCL. Rerun with NCCL_DEBUG=WARN to see which, and check free GPU "
    "memory and the driver with `relight doctor`.";
constexpr std::string_view kNetwork =
    "A server or the network failed, or did not answer in time. Check the address and the "
    "connection, then resume. If it comes back often, keep a local copy of the data.";
constexpr std::string_view kBusyGpu =
    "The GPU was not available. Another process may hold it, or the MPS server or the fabric "
    "manager may still be starting. Repeat the command once nvidia-smi shows that it is free.";
constexpr std::string_view kInternalAssert =
    "A library failed a check of its own. Restart; if it comes back, search that library's bug "
    "reports for the message, and try another version.";
constexpr std::string_view kDeadChild =
    "A child process died without a word. Look for a kill in `dmesg`, and run the work in the main "
    "process (num_workers=0) to see any error.";
constexpr std::string_view kInterrupted = "The run was interrupted with Ctrl-C or SIGINT.";

// A status given only by its number. Those below 100 are mostly from before CUDA 10.1.
#define CUDA_CODE(numbers)                                                                          \
  R"(\b(?:cuda[ _](?:runtime |driver |api |kernel )*)"                                              \
  R"((?:error|failure|failed with error|status)|cudaError(?:_t)?|CudaAPIError|GPUassert|CUresult))" \
  R"((?:[ :=(#\[]|code|number)+(?:)" numbers R"()(?:$|[^\w.]|\.$|\. ))"                             \
  R"(|(?:\bcuda|\bkernel).*(?:error code|error=|\bcode[=:]|returned error)[ :=(]*(?:)" numbers      \
  R"()\b)"                                                                                          \
  R"(|cudaSuccess.{0,16}\((?:0 vs\. )?(?:)" numbers R"()(?: vs\. 0)?\))"

// The kernel module's report. Under MIG the instance stands behind the GPU's address.
#define XID(numbers) R"(NVRM: Xid ?(?:\([^)]*\))?: (?:)" numbers R"()\b)"

// A process's end as launchers report it.
#define SIGNAL(number, shell_code, name)                                                                          \
  R"((?:exitcode|exit code|return code|returncode|exit status|(?:exited|terminated) with code)[ :=]*(?:-)" number \
  "|-" name "|" shell_code R"()\b|)" name R"(\(-\d+\)|signal \d+ \()" name R"(\)|<Signals\.)" name                \
  R"(|(?:died with|with signal|by signal|on signal|due to signal|caught signal|fatal signal|received signal))"    \
  R"([ :<]*(?:Signals\.)?(?:)" number "|" name R"()\b)"

// How shells and srun report a signal.
#define SHELL_SAYS(words)                                                \
  R"((?-i)(?:^|: line \d+: +\d+ |\]\+? *(?:\d+ )?|tasks? [\d,-]+: |\d))" \
  "(?:" words R"()(?:$|  | \(core dumped\)|: \d+$| +python| +\./))"

// The HTTP statuses after which a client should try again. Those from 520 on are proxies'.
#define HTTP_PASSING R"((?:408|429|50[0234]|52\d|530|59[89]))"

// How clients and the system put a failed transfer.
#define NETWORK_WORDS                                                                            \
  "(?:" HTTP_PASSING                                                                             \
  " (?:Server|Client) Error|HTTP[ _]?(?:error|status|code|"                                      \
  R"(response|/[\d.]+|[ :=('])*)" HTTP_PASSING R"(\b|(?:status|response.code|returned error))"   \
  R"([ _]?(?:code)?[ :=(]+)" HTTP_PASSING R"(\b|too many )" HTTP_PASSING                         \
  " error|Bad Gateway|"                                                                          \
  R"(\(error )" HTTP_PASSING R"([:)]|<Response \[)" HTTP_PASSING R"(\]|\b)" HTTP_PASSING         \
  " != 200|"                                                                                     \
  "Service (?:Temporarily )?Unavailable|Gateway Time-?out|Too Many Requests|"                    \
  R"(Internal Server Error|\((?:)" HTTP_PASSING                                                  \
  R"(|SlowDown|InternalError|RequestTimeout|ServiceUnavailable|)"                                \
  R"(Throttling\w*)\) when calling|AWS Error (?:NETWORK_CONNECTION|SLOW_DOWN|INTERNAL_FAILURE|)" \
  "SERVICE_UNAVAILABLE|REQUEST_TIMEOUT)|connection (?:was )?(?:reset|refused|aborted|broken)|"   \
  R"((?:connection|read|operation|request|handshake|connect(?:\(\))?|error) timed out|)"         \
  "Timeout was reached|context deadline exceeded|"                                               \
  "network is (?:unreachable|down)|no route to host|failure in name resolution|"                 \
  "name or service not known|(?:could not|couldn't|unable to) resolve host|"                     \
  "(?:could not|couldn't|cannot|failed to) connect to (?:host|server|the endpoint|'?http)|"      \
  "server disconnected|remote end closed connection|max retries exceeded with url|"              \
  R"(IncompleteRead\(|EOF occurred in violation|error (?:sending request|decoding response)|)"   \
  R"(SSL: (?:SSLV3_ALERT_BAD|UNEXPECTED_EOF|DECRYPTION_FAILED)|libcurl code|)"                   \
  "as the client has been closed|"                                                               \
  "check your (?:internet )?connection|CAS service error|All (?:\\d+ )?retry attempts failed)"

constexpr bool kPassing = true;

constexpr Signature kSignatures[] = {
    // Lines that look worse than they are.
    {pb::ENVIRONMENT, Rank::kSuspect, R"(could not load dynamic library '[^']*(?:cudnn|cublas))",
     kBadLibrary},
    {pb::NO_FAILURE, Rank::kSuspect, "could not load dynamic library|failed call to cuInit"},
    {pb::ENVIRONMENT, Rank::kSuspect, "is not compatible with the current PyTorch",
     kWrongArchitecture},
    {pb::DEVICE_OOM, Rank::kMention,  // TensorFlow and XLA go on to ask for less.
     R"(failed to allocate .* from device|failed to alloc \d+ bytes unified memory|)"
     R"(allocator \(GPU\w+\) ran out of memory)"},

    // The GPU itself.
    {pb::HARDWARE, Rank::kHardware,
     R"(uncorrectable (?:ECC|NVLink|double.bit) error(?:$|[^s:]|: *[^\s\d])|ECC_?UNCORRECTABLE|)"
     R"(NVLINK_?UNCORRECTABLE|double.bit ECC error\b|uncontained (?:ECC )?error)"},
    {pb::HARDWARE, Rank::kHardware,
     "fallen off the bus|GPU_IS_LOST|GPU is lost|unable to determine the device handle for GPU|"
     "GPU requires reset|RmInitAdapter failed"},
    {pb::HARDWARE, Rank::kHardware,
     XID("48|62|64|74|79|94|95|119|120|140|143|158|171|172") "|NVRM: Xid.* Fatal |SXid .*, Fatal"},
    {pb::HARDWARE, Rank::kHardware,
     R"(over nvlink or a hardware error|(?:cudaError|CUDA_ERROR_)Contained\b)"},
    {pb::HARDWARE, Rank::kHardware, CUDA_CODE("214|220|226")},

    // Assertions in kernels. Paddle's have no coordinates.
    {pb::DEVICE_ASSERT, Rank::kAssert,
     R"(device.side assert(?:ion)? (?:was )?triggered|(?:cudaError|CUDA_ERROR_)Assert\b)"},
    {pb::DEVICE_ASSERT, Rank::kAssert,
     R"(block\W+\[[\d, ]+\]\W+thread\W+\[[\d, ]+\]|^Kernel error:$|Device-side assertion `|)"
     R"((?:\.cuh?(?:\.h)?:\d+.*|\bError: \S+:\d+ )Assertion `.*` failed)"},
    {pb::DEVICE_ASSERT, Rank::kAssert, CUDA_CODE("710|59")},

    // Sticky errors.
    {pb::CONTEXT_FAULT, Rank::kFatal,
     "illegal memory access|illegal instruction was|unspecified launch failure|"
     "hardware stack error|invalid program counter|"
     "operation not supported on global/shared address space|tensor memory not completely freed|"
     "MPS client has been terminated|error has occurr?ed in external entity"},
    {pb::CONTEXT_FAULT, Rank::kFatal,
     R"((?:cuda|gpu|hip|error|failed).*(?:misaligned address(?:$|[^ ]| [^0])|illegal address))"
     R"(|^misaligned address$)"},
    {pb::CONTEXT_FAULT, Rank::kFatal,
     R"((?:cudaError|CUDA_ERROR_|hipError)(?:Illegal_?(?:Address|Instruction)|)"
     R"(Misaligned_?Address|Launch_?Fail(?:ed|ure)|Hardware_?Stack|Invalid_?(?:Pc\b|Address_?Space)|)"
     R"(External_?Device|Mps_?Client_?Terminated|Tensor_?Memory_?Leak))"},
    {pb::CONTEXT_FAULT, Rank::kFatal,
     "launch timed out and was terminated|(?:cudaError|CUDA_ERROR_)Launch_?Timeout",
     kLaunchTimeout},
    {pb::CONTEXT_FAULT, Rank::kFatal,
     R"(Invalid __(?:global|shared|local)__ (?:read|write|atomic)|CUDA Exception: Warp|)"
     R"(CUDA_EXCEPTION_\d|Memory access fault by GPU|cuda error: (?:an )?illegal instruction|)" XID(
         "13|31|43")},
    {pb::CONTEXT_FAULT, Rank::kFatal, CUDA_CODE("700|702|71[4-9]|721|810|911|7[3-7]")},

    // Code, driver and GPU do not fit together.
    {pb::ENVIRONMENT, Rank::kFatal,
     "no kernel image is available|No_?Kernel_?Image|NO_BINARY_FOR_GPU|invalid device function|"
     "InvalidDeviceFunction|_STATUS_(?:NOT_SUPPORTED_)?ARCH_MISMATCH|device kernel image is "
     "invalid|"
     "unsupported gpu architecture|is not defined for option 'gpu-name'|"
     "invalid value for --gpu-architecture|has no device code compatible with|"
     R"(FATAL: kernel .* is for sm\d+|ptxas.* does not support (?:CC|sm_))",
     kWrongArchitecture},
    {pb::ENVIRONMENT, Rank::kFatal,
     "driver version is insufficient|Insufficient_?Driver|driver on your system is too old|"
     "Unsupported_?Ptx_?Version|compiled with an unsupported toolchain|"
     R"(ptxas.*Unsupported \.version|System_?Driver_?Mismatch|Driver/library version mismatch|)"
     "unsupported display driver|forward compatibility was attempted|Compat_?Not_?Supported|"
     "requires a newer driver|CallRequiresNewerDriver|unsatisfied condition: cuda|"
     "not supported in the installed CUDA driver|NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER",
     kOldDriver},
    {pb::ENVIRONMENT, Rank::kFatal,
     "Loaded runtime CuDNN library|cuDNN version (?:incompatibility|mismatch)|"
     R"(CUDNN_STATUS_\w*(?:VERSION_MISMATCH|LOADING_FAILED|PREREQUISITE_MISSING|)"
     R"(INCOMPATIBLE_CUDART|SUBLIBRARY_UNAVAILABLE)|)"
     R"(could not (?:load|locate) (?:library |symbol )?(?:lib)?(?:cudnn|cublas|zlibwapi)|)"
     "unable to load any of .libcudnn|cannot load symbol cu(?:dnn|blas)",
     kBadLibrary},
    {pb::ENVIRONMENT, Rank::kFatal,
     "PTX JIT compilation failed|(?:cudaError|CUDA_ERROR_)(?:Invalid_?(?:Ptx|Image|KernelImage)|"
     "System_?Not_?Ready|Stub_?Library|Jit_?Compiler_?Not_?Found)|system not yet initialized|"
     "driver is a stub library"},
    {pb::ENVIRONMENT, Rank::kFatal, CUDA_CODE("35|48|98|209|218|222|80[234]")},

    // Memory. Which memory is told by the allocator's name, so the host's come first.
    {pb::HOST_OOM, Rank::kResource,
     R"(insufficient shared memory|out of shared memory|unable to write to file </torch_|)"
     R"((?:/dev/shm|shared.memory|/torch_\d|SemLock).*no space left|no space left.*/dev/shm|)"
     R"(error while creating shared memory segment|unable to allocate shared memory|)"
     R"(failed to extend /dev/shm|worker (?:\(pid.*\) )?is killed by signal: Bus error)",
     kSharedMemoryAdvice},
    {pb::HOST_OOM, Rank::kResource,
     R"((?:can't allocate|not enough) memory: you tried|DefaultCPUAllocator: .*memory|OOM when allocating.*device:CPU|)"
     R"(failed to alloc \d+ bytes on host|(?:could not|failed to) allocate pinned host|)"
     R"(cudaHostAlloc.*out of memory|cudaMallocHost.*out of memory|HOST_ALLOCATION_FAILED|)"
     R"(LLVM ERROR: out of memory|Killed signal terminated program)"},
    {pb::DEVICE_OOM, Rank::kResource,  // PyTorch asks NVML who has the memory that it did not get.
     R"((?:NVML_SUCCESS|!handles_).*INTERNAL ASSERT FAILED.*CUDACachingAllocator)"},
    {pb::DEVICE_OOM, Rank::kResource,
     R"((?:cuda|gpu|hip|cupy|vram|MPS backend).*out[ _-]of[ _-]memory|out[ _-]of[ _-]memory.*(?:cuda|gpu|\.cu\b)|)"
     R"(^out of memory\.?$|out of (?:GPU|device|CUDA) memory)"},
    {pb::DEVICE_OOM, Rank::kResource,
     R"(torch\.OutOfMemoryError|cudaErrorMemoryAllocation|OOM when allocating|)"
     R"(out of memory (?:allocating [\d,]+ bytes \(|while trying to allocate|to allocate)|)"
     R"(RESOURCE.?EXHAUSTED.*(?:out of memory|allocat)|Dst tensor is not initialized|)"
     R"((?:CUBLAS|CUDNN|CUSOLVER|CUSPARSE|CURAND|CUFFT)_\w*ALLOC(?:ATION)?_FAILED|)"
     R"((?:thrust::system::detail|rmm)::(?:bad_alloc|out_of_memory)|cudaMalloc\w* failed|)"
     R"(bytes of device memory|failed to CUDA calloc|ran out of memory in memory space hbm)"},
    {pb::HOST_OOM, Rank::kResource,
     R"(oom[-_]kill(?::| event)|invoked oom-killer|OOMKilled\b(?:$|[^"]|": true)|)"
     R"(out of memory: Kill|cgroup out[ _-]of[ _-]memory|task \d+: Out Of Memory|)"
     R"(exceeded (?:job |step )?memory limit|TERM_MEMLIMIT|State: OUT_OF_MEMORY|)"
     R"(crashed after using all available RAM|tried to allocate more memory than is available|)"
     R"(node running low on memory|(?:Ray|java\.lang\.)OutOfMemoryError|low on resource: memory)"},
    {pb::HOST_OOM, Rank::kResource,
     R"(cannot allocate memory(?:$|[^ ]| [^i]| in[^ ])|\b(?:_?Array)?MemoryError\b|)"
     R"(unable to allocate .* for an array|\[Errno 12\]|paging file is too small|)"
     R"(memory allocation of \d+ bytes failed|worker (?:\(pid.*\) )?is killed by signal: Killed)"},

    // Disks and mounts. Sockets share some of these errors.
    {pb::COMMUNICATION, Rank::kLostPeer,
     R"((?:socket|gloo|nccl|TCPStore|what\(\)).*Transport endpoint is not connected)"},
    {pb::USER_ERROR, Rank::kFailure, "inotify.*no space left|no space left.*inotify"},
    {pb::STORAGE, Rank::kResource,
     R"(no space left on device|disk quota exceeded|not enough (?:free )?(?:disk space|space on the disk)|)"
     R"(\[Errno (?:28|122)\]|database or disk is full|storage quota has been exceeded|low on resource: ephemeral)",
     kDiskFull},
    {pb::STORAGE, Rank::kResource,
     "input/output error|transport endpoint is not connected|stale (?:NFS )?file handle|"
     R"(\[Errno (?:5|116)\]|)"
     "read-only file system|remote I/O error|transport endpoint shutdown|"
     "PytorchStreamWriter failed writing|inline_container.*unexpected pos|"
     "Errno 103.*: '/|Google Drive (?:quota|timeout) has|structure needs cleaning"},

    // Statuses that name no cause.
    {pb::HOST_OOM, Rank::kSymptom, "std::bad_alloc|St9bad_alloc"},
    {pb::DEVICE_OOM, Rank::kSymptom, CUDA_CODE("2")},
    {pb::DEVICE_OOM, Rank::kSymptom,
     R"(OutOfMemoryError\b|(?:Error|Exception|what\(\)|failed): .*out of memory|No executable batch size found)"},
    {pb::ENVIRONMENT, Rank::kSymptom,
     R"(device(?:s|\(s\))? (?:is/are|is|are) busy or unavailable|MPS server is not ready|)"
     "GPU fabric is not ready|(?:cudaError|CUDA_ERROR_)(?:Devices?_?Unavailable|"
     R"(Mps_?Server_?Not_?Ready|\w*Fabric_?Not_?Ready)|)" CUDA_CODE("46|807|919"),
     kBusyGpu, kPassing},
    {pb::ENVIRONMENT, Rank::kSymptom,
     "no CUDA.capable device|No CUDA GPUs are available|(?:cudaError|CUDA_ERROR_)No_?Device|"
     "Found no NVIDIA driver|not compiled with CUDA enabled|"
     "couldn't communicate with the NVIDIA driver|"
     "Error: .*(?:CUDA unknown error|CUDA driver initialization failed|cudaGetDeviceCount|"
     R"(Unable to initialize backend '(?:cuda|gpu)|torch\.cuda\.is_available\(\) is False|no GPUs found)|)"
     "unknown error at .*THCGeneral|Cannot use GPU in CPU-only|Error at driver init|"
     "Error: .*(?:not compiled with GPU support|GPU is not enabled|doesn't have NCCL built in)|"
     "No supported gpu backend found|could not select device driver",
     kNoGpu},
    {pb::ENVIRONMENT, Rank::kSymptom,
     R"(Error: .*(?:detected CUDA version .* mismatches|compiled with different CUDA|)"
     R"(version of Cuda that does not match|ptxas.*not found)|libdevice not found at|)"
     R"((?:NVML_SUCCESS|handle_\d).*INTERNAL ASSERT FAILED|)"
     R"(CUDA Setup failed despite|failed to open .*nvrtc-builtins|libcuda\.so cannot found|)"
     R"(Error: .*(?:CUDA_HOME environment|only supports Ampere|Couldn't invoke ptxas|ptxas too old)|)"
     R"(Installed CUDA version .* does not match.*unable to compile|DNN library is not found)",
     kBadLibrary},
    {pb::LIBRARY_FAILURE, Rank::kSymptom,
     R"((?:CUBLAS|CUDNN|CUSOLVER|CUSPARSE|CURAND|CUTENSOR)_STATUS_(?:[^S\W]|S[^U]|SU[^C])|)"
     R"(CUFFT_(?:INTERNAL|EXEC|INVALID|SETUP)|NVRTC_ERROR_INTERNAL|)"
     R"(\b(?:cublas|cudnn|cusolver|cusparse|curand|cufft)(?:Lt)?[ _]?(?:runtime |frontend )?error ?[:(]|)"
     R"(Check failed: .*_STATUS_SUCCESS|cublasLt ran into an error)"},
    {pb::LIBRARY_FAILURE, Rank::kSymptom,
     R"(Blas \w+ launch failed|cuDNN (?:\w+ )*launch failure|Failed to get convolution algorithm|)"
     R"(unable to find (?:an engine to execute|a valid cuDNN algorithm)|No algorithm worked|)"
     R"(DNN library initialization failed|Fail to find the dnn implementation|)"
     R"((?:could not|failed to) create (?:cudnn|cublas) handle|Failed to call ThenRnn|)"
     R"(without BLAS support|cuSolver internal error|Failed to determine best cudnn conv)"},
    {pb::CONTEXT_FAULT, Rank::kSymptom,
     R"((?:cuda.*error.*:|cudaSuccess.*) +unknown error|(?:cudaError|CUDA_ERROR_)Unknown\b|Unexpected Event status: 1)"},
    {pb::CONTEXT_FAULT, Rank::kSymptom, CUDA_CODE("4|999")},
    {pb::LIBRARY_FAILURE, Rank::kSymptom,
     R"(INTERNAL ASSERT FAILED|RET_CHECK failure|please report a bug to PyTorch|)"
     R"(Internal Triton PTX codegen error)",
     kInternalAssert},
    // The C library's assert() closes its quote with ', and begins with the program's name.
    {pb::LIBRARY_FAILURE, Rank::kSymptom,
     R"(\.(?:c|cc|[ch]pp|cxx|h):\d+.*Assertion `.*` failed|)"
     R"((?:\bpython[\d.]*|\bpt_\w+|\wError): \S+:\d+: .*Assertion `.*' failed)",
     kInternalAssert},
    // Many threads print at once, so a kernel's may have lost the start of its line.
    {pb::DEVICE_ASSERT, Rank::kAssert, "(?-i)Assertion `.*` failed"},

    // The program's own mistakes, where the usual advice or the neighbours below would mislead.
    {pb::ENVIRONMENT, Rank::kFailure,
     R"((?:ImportError|OSError|RuntimeError|NotFoundError): .*(?:cannot open shared object file|)"
     R"(undefined symbol|DLL load failed|WinError 12[67]|\.so\S* is not found or cannot be loaded)|)"
     R"(libcudnn\S* not found in library path|error while loading shared libraries|symbol lookup error|)"
     R"(version .(?:GLIBC|CXXABI|libcu)\S* not (?:found|defined))",
     kBadLibrary},
    {pb::ENVIRONMENT, Rank::kMention,
     R"((?:libcudnn|libcublas|libcuda)\S*: cannot open shared object)", kBadLibrary},
    {pb::USER_ERROR, Rank::kFailure,
     R"((?:Error|Exception)\b.*(?:minimum loss scale|loss scale already at minimum|)"
     R"(returned nan values|loss (?:is|became|=) (?:nan|inf)|non-finite|tensor had NaN)|)"
     R"(loss is (?:nan|inf), stopping)",
     kDiverged},
    {pb::USER_ERROR, Rank::kFailure,
     "PytorchStreamReader failed|EOFError: Ran out of input|pickle data was truncated|"
     "Error while deserializing header|unexpected EOF, expected",
     kBadCheckpoint},
    {pb::USER_ERROR, Rank::kFailure,
     "Duplicate GPU detected|ncclInvalid(?:Usage|Argument)|NCCL error.*invalid (?:usage|argument)|"
     "Error: .*address already in use|shapes cannot be multiplied|must match the size of tensor|"
     "invalid configuration argument|too many resources requested|invalid device ordinal"},
    {pb::USER_ERROR, Rank::kFailure,
     R"(\b(?:multiprocess\w*|billiard|concurrent\.futures|ray)\.[\w.]*TimeoutError(?::|$))",
     kLocalTimeoutAdvice},

    // Peers.
    {pb::HANG, Rank::kFailure,
     R"(watchdog got stuck|Timeout \(\d+:\d\d:\d\d\)!|DataLoader timed out after|)"
     R"(blocked for more than \d+ seconds)"},
    {pb::COMMUNICATION, Rank::kFailure,
     R"(collective operation timeout|Timed out waiting \d+ms for (?:send|recv)|)"
     R"(Timed out (?:initializing process group|after \d+ seconds waiting for clients)|)"
     R"(failed to pass monitoredBarrier|client socket has timed out|wait timeout after \d+ms|)"
     R"((?:RuntimeError|what\(\)): +connect\(\) timed out|)"  // PyTorch's store.
     R"((?:Error|what\(\)): +Socket Timeout|Termination timeout for .* exceeded)"},
    {pb::COMMUNICATION, Rank::kLostPeer, "unhandled cuda error|ncclUnhandledCudaError", kNcclCuda},
    {pb::COMMUNICATION, Rank::kLostPeer,
     R"(\bNCCL (?:error|failure|communicator was aborted|operations have failed)|)"
     R"(nccl(?:System|Remote|Internal)Error|NCCL operation .* failed|)"
     R"(NCCL WARN .*(?:connection|completion|socket|catastrophic|fatal (?:event|error)|)"
     R"((?:port|QP|CQ) error|ibv_(?:reg_mr|modify_qp|create_|post_|poll_|get_async)\w* failed)|)"
     R"(watchdog thread terminated with exc|detected by watchdog|remote process exited|unhandled system error|)"
     R"(possible application crash on rank|successfully reached monitoredBarrier|failed to recv, got 0 bytes|)"
     R"(Dist(?:Backend|Network|Store)Error\b|Rendezvous(?:Connection|Timeout|Closed)Error\b)"},
    {pb::COMMUNICATION, Rank::kLostPeer,
     R"(connection closed by (?:remote )?peer|gloo/transport|gloo::\w*(?:Exception|NotMet)|)"
     R"(connectFullMesh failed|(?:RuntimeError|what\(\)): +(?:Connection reset by peer|Broken pipe)|)"
     R"(HorovodInternalError|Horovod has been shut down|)"
     R"((?:coordination|distributed) service.*(?:error|unavailable|unhealthy)|)"
     R"(\b(?:UNAVAILABLE|UnavailableError): .*(?:socket closed|connect|heartbeat)|)"
     R"(DEADLINE_EXCEEDED: .*(?:barrier|GetKeyValue)|ORTE has lost communication)"},

    // Servers and the network. Many tracebacks leave out an exception's module.
    {pb::STORAGE, Rank::kFailure,
     R"((?-i)(?:^|[ .\]])(?:\w*(?:Connection|Timeout)Error|(?:Read|Write|Connect|Pool)Timeout|)"
     R"((?:ChunkedEncoding|MaxRetry|NameResolution|(?:Remote)?Protocol|Connect|Proxy|SSLEOF)Error|)"
     R"((?:ServerDisconnected|Client(?:Connect\w+|Payload|OS)|ContentTooShort|RateLimit)Error|)"
     R"((?:ConnectionClosed|ResponseStreaming|InternalServer|IncompleteRead|Transport)Error|)"
     R"((?:ServiceRequest|ServiceResponse|Unavailable|DeadlineExceeded)Error|)"
     R"(IncompleteRead|RemoteDisconnected|ServiceUnavailable|BadGateway|GatewayTimeout|)"
     R"(TooManyRequests|DeadlineExceeded|http(?:x|core)\.(?:Read|Write)Error|gaierror|)"
     R"(socket\.timeout|exceptions\.Timeout)(?::|$)|)"
     R"(status = StatusCode\.(?:UNAVAILABLE|DEADLINE_EXCEEDED))",
     kNetwork, kPassing},
    // A process whose neighbour has died gets these too.
    {pb::STORAGE, Rank::kLostPeer, R"(\bConnection(?:Reset|Refused|Aborted)Error(?::|$))", kNetwork,
     kPassing},
    {pb::STORAGE, Rank::kFailure,
     R"((?:(?-i:Error|Exception)(?:\(\w+\))?|what\(\)):.*)" NETWORK_WORDS
     R"(|Error: (?:UNAVAILABLE|DEADLINE_EXCEEDED): |\bCommError: .*\btimed? ?out\b)"
     R"(|Error: (?:Error communicating|Couldn't communicate) with (?:wandb process|backend))"
     R"(|Error: .*\bcurl\b.*exit (?:status )?(?:6|7|18|28|35|52|55|56|92)\b|)"
     R"(Error: .*\bwget\b.*exit (?:status )?4\b|(?:ResponseError: |HttpError: .*, ))" HTTP_PASSING
     "(?:,|$)",
     kNetwork, kPassing},
    // A reader of these programs' output then fails over data that is cut short.
    {pb::STORAGE, Rank::kSymptom,
     R"(^curl: \((?:[567]|1[68]|28|35|5[256]|92)\)|^curl: \(22\).* )" HTTP_PASSING
     R"(\b|^wget: unable to resolve|^ERROR )" HTTP_PASSING
     ": |^Read error (?:at byte|.* in headers)",
     kNetwork, kPassing},

    {pb::LIBRARY_FAILURE, Rank::kFailure,
     R"((?-i)Error: (?:INTERNAL: |.*Check failed: .*Status::OK))", kInternalAssert},

    // Signals.
    {pb::CRASH, Rank::kFailure, SIGNAL("(?:11|7|4|8)", "13[2569]|245", "SIG(?:SEGV|BUS|ILL|FPE)")},
    {pb::CRASH, Rank::kFailure,
     SHELL_SAYS("Bus error|Illegal instruction|Floating point exception")},
    {pb::CRASH, Rank::kFailure,
     R"(segmentation fault|segfault (?:at|encountered)|SIGSEGV(?:\)| \(@| received)|)"
     R"((?:Fatal Python error|killed by signal): (?:Bus error|Illegal instr|Floating.point)|)"
     R"(Windows fatal exception: access violation|0xC0000005|\b3221225477\b|-1073741819\b|)"
     R"(double free (?:or corruption|detected)|(?:free|malloc|realloc|munmap_chunk)\(\): (?:invalid|corrupted|unaligned|memory corruption)|)"
     R"(corrupted (?:size vs|double-linked)|stack smashing detected|ERROR: AddressSanitizer)"},
    {pb::KILLED, Rank::kFailure,
     "CANCELLED AT .* DUE TO|job killed: walltime|TERM_RUNLIMIT|CPU time limit exceeded",
     kTimeLimit},
    {pb::KILLED, Rank::kFailure, SIGNAL("9", "137|247", "SIGKILL")},
    {pb::KILLED, Rank::kFailure, SHELL_SAYS("Killed")},
    {pb::KILLED, Rank::kFailure, R"((?:zsh:|\] +\d+) killed  )"},
    {pb::KILLED, Rank::kFailure, "SignalException: Process|Received .* death signal"},
    {pb::CRASH, Rank::kAbort, SIGNAL("6", "134", "SIGABRT")},
    {pb::CRASH, Rank::kAbort, SHELL_SAYS("Aborted")},
    {pb::CRASH, Rank::kAbort,
     R"(terminate called (?:after|without|recursively)|what\(\):  |Assertion .*' failed|)"
     R"(Fatal Python error|killed by signal: Aborted|\(core dumped\)|SIGABRT (?:\(@|received)|)"
     R"((?-i:\bF(?:\d{4})? .*Check failed|: F (?:tensorflow|external)/)|Check failure stack trace|GGML_ASSERT|)"
     R"(kernel (?:crashed while|appears to have died)|)"
     R"(session crashed for an unknown reason|DeadKernelError)"},
    {pb::KILLED, Rank::kAbort, SIGNAL("(?:15|1)", "143", "SIG(?:TERM|HUP)")},
    {pb::KILLED, Rank::kAbort, SHELL_SAYS("Terminated|Hangup")},
    {pb::KILLED, Rank::kAbort,
     R"(\*\*\* (?:JOB|STEP) .* CANCELLED AT|killed by signal: Terminated)"},

    // Wrappers around a failure that was, or will be, printed elsewhere.
    {pb::CRASH, Rank::kAbort,
     R"(DataLoader worker .* exited unexpectedly|BrokenProcessPool: |subprocesses has abruptly died|)"
     R"((?:TerminatedWorker|WorkerLost|WorkerCrashed|ActorDied|EngineDead)Error: |KilledWorker: |)"
     R"((?:actor|worker|process)\b.{0,40} died unexpectedly|A worker died or was killed)",
     kDeadChild},
    {pb::USER_ERROR, Rank::kExit,
     R"((?:ChildFailed|CalledProcess|PapermillExecution|CellExecution|RayTask|BrokenPipe|EOF)Error\b|)"
     R"((?:TrainingFailed|Tune|Cancelled|_InactiveRpc)Error\b|Pin memory thread exited|ExceptionGroup: |)"
     R"(Process(?:Raised|Exited)Exception|Error: (?:Graph execution error|\d+ root error)|)"
     R"(Traceback \(most recent call last\)|^stack traceback:|Error executing job with overrides|)"
     R"((?:failed \(exitcode:|exits with return code =|(?:exited|finished|terminated) with (?:exit )?code|non-zero exit status) [1-9])"},

    // Anything else that ends a program.
    {pb::USER_ERROR, Rank::kFailure, R"(^KeyboardInterrupt\b)", kInterrupted},
    {pb::USER_ERROR, Rank::kFailure,
     R"((?-i)(?:\w|^[a-z_][\w.]*\.)(?:Error: |Exception: |Error\([\w.]+\): ) *[^ ]|\bException: +[^ ])"},
    {pb::USER_ERROR, Rank::kFailure,
     R"(^(?-i)(?:[\w.]+(?:Error|Exception):?$|StopIteration\b|[a-z_]\w*(?:\.\w+)*\.[A-Z]\w*(?:Failed|Unsupported|NotFound|Exceeded): ))"},
    {pb::USER_ERROR, Rank::kFailure,
     R"(: error: (?:unrecognized arguments|the following arguments|argument )|command not found|)"
     R"(\b(?:luajit|lua): \S+\.lua:\d+: |\[FAIL\] \S+:\d+: |)"
     R"(can't open file '|: No module named |thread '.*' panicked at|FATAL Flags parsing error|)"
     R"(^\S*(?:bash|\.sh|/bin/sh): .*(?:No such file or directory|Permission denied|syntax error))"},
    {pb::USER_ERROR, Rank::kAbort, R"(\bCUDA error(?::| at | \d)|Check failed: )"},
    {pb::STORAGE, Rank::kMention, NETWORK_WORDS, kNetwork, kPassing},
    {pb::USER_ERROR, Rank::kMention, R"(^(?-i)ERROR [45]\d\d: )"},  // wget was refused.
    {pb::LIBRARY_FAILURE, Rank::kMention, "^(?-i)INTERNAL: ", kInternalAssert},
    {pb::USER_ERROR, Rank::kMention,
     R"(^(?:[\w./-]+: )?(?:(?:fatal )?error[:!\]]|fatal[: ]|(?-i:ERROR [(\[])) *[^\d\s=])"},
};

#undef CUDA_CODE
#undef XID
#undef SIGNAL
#undef SHELL_SAYS
#undef HTTP_PASSING
#undef NETWORK_WORDS

}  // namespace

RE2::Options PatternOptions() {
  RE2::Options options(RE2::Latin1);
  options.set_case_sensitive(false);
  options.set_max_mem(512 << 10);  // A cap on each one's lazily built automaton.
  options.set_log_errors(false);   // It would report each change to a slower engine.
  return options;
}

absl::Span<const Signature> Signatures() { return kSignatures; }

}  // namespace relight::classify
