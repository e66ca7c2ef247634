//===- Factorizer.cpp - QR, SVD and eigh on a GPU -------------------------===//
//
// cuSOLVER takes column-major matrices and overwrites them, so each is copied
// to the workspace. As on the CPU, f32 becomes f64 on the way.
//
//===----------------------------------------------------------------------===//

#include "Devices/CUDA/Factorizer.h"

#include "Base/TensorType.h"
#include "Devices/CUDA/Cusolver.h"
#include "Devices/CUDA/Kernels/Parameters.h"

#include <climits>
#include <utility>

namespace shardc::runtime {

static constexpr char kFactorizePtx[] =
#include "Factorize.ptx.inc"
    ;

//===----------------------------------------------------------------------===//
// Workspace
//===----------------------------------------------------------------------===//

namespace {
/// Where the arrays for one matrix are, in bytes. None shrinks as it grows.
struct Offsets {
  Offsets(Routine routine, int64_t m, int64_t n);

  int64_t matrix, values, u, vh, info, end = 0;
  /// Of U and of Vh.
  int64_t leftColumns = 0, rightRows = 0;
};
} // namespace

Offsets::Offsets(Routine routine, int64_t m, int64_t n) {
  int64_t k = std::min(m, n);
  if (routine == Routine::Svd || routine == Routine::FullSvd) {
    leftColumns = routine == Routine::Svd ? k : m;
    rightRows = routine == Routine::Svd ? k : n;
  }
  auto take = [&](int64_t length) {
    int64_t blocks = length * sizeof(double) / kBufferAlignment + 1;
    return std::exchange(end, end + blocks * kBufferAlignment);
  };
  matrix = take(m * n);
  values = take(k);
  u = take(m * leftColumns);
  vh = take(rightRows * n);
  info = take(1);
}

static cusolverEigMode_t getEigenMode(Routine routine) {
  return routine == Routine::Eigh ? CUSOLVER_EIG_MODE_VECTOR
                                  : CUSOLVER_EIG_MODE_NOVECTOR;
}

std::optional<int64_t> Factorizer::prepare(Routine routine, int64_t rows,
                                           int64_t columns) {
  int64_t longer = std::max(rows, columns);
  if (longer > INT_MAX || rows * columns > INT_MAX ||
      (routine == Routine::FullSvd && longer * longer > INT_MAX))
    return std::nullopt;
  reserveScratch(routine, rows, columns);
  return Offsets(routine, rows, columns).end;
}

/// The library does not promise to need less for a smaller matrix, so this may
/// have to allocate again in a call.
void Factorizer::reserveScratch(Routine routine, int m, int n) {
  int k = std::min(m, n), length = 0, expandLength = 0;
  if (k == 0)
    return;
  const Cusolver &solver = getCusolver();
  Gpu::Scope scope(gpu);
  auto check = [](cusolverStatus_t status) {
    checkCusolver(status, "size its workspace");
  };
  if (routine == Routine::Qr) {
    check(solver.measureGeqrf(handle, m, n, nullptr, m, &length));
    check(solver.measureOrgqr(handle, m, k, k, nullptr, m, nullptr,
                              &expandLength));
  } else if (isSymmetric(routine)) {
    check(solver.measureSyevd(handle, getEigenMode(routine),
                              CUBLAS_FILL_MODE_LOWER, k, nullptr, k, nullptr,
                              &length));
  } else {
    check(solver.measureGesvd(handle, std::max(m, n), k, &length));
  }
  length = std::max({length, expandLength, 1});
  if (length <= scratchLength)
    return;
  scratch = gpu.allocate(length * int64_t(sizeof(double)));
  scratchLength = length;
}

//===----------------------------------------------------------------------===//
// Routines
//===----------------------------------------------------------------------===//

/// Factors the matrices of a call, one after the other.
class Factorizer::Job {
public:
  Job(const Factorizer &owner, const RoutineCall &call, int32_t *status)
      : owner(owner), call(call), status(status),
        offsets(call.routine, call.rows, call.columns), m(call.rows),
        n(call.columns), k(call.count), values(getArray(offsets.values)),
        work(reinterpret_cast<double *>(owner.scratch.get())),
        info(reinterpret_cast<int *>(call.workspace + offsets.info)) {}

  void runQr();
  void runSvd();
  void runEigh();

private:
  double *getArray(int64_t offset) const {
    return reinterpret_cast<double *>(call.workspace + offset);
  }
  static MatrixView view(double *data, int64_t rows, int64_t columns,
                         bool isRowMajor = false) {
    return {data, isRowMajor ? columns : 1, isRowMajor ? 1 : rows,
            uint32_t(rows), uint32_t(columns)};
  }
  void load(const MatrixView &matrix);
  /// Appends `matrix` to a result.
  void store(size_t result, const MatrixView &matrix, bool upperOnly = false);
  void check(cusolverStatus_t outcome) const;

  const Factorizer &owner;
  const Cusolver &solver = getCusolver();
  CUstream stream = owner.gpu.getComputeStream();
  const RoutineCall &call;
  int32_t *status;
  Offsets offsets;
  int m, n, k;
  double *values, *work;
  int *info;
  const std::byte *input = call.input;
  std::array<std::byte *, 3> results = call.results;
};

void Factorizer::Job::load(const MatrixView &matrix) {
  owner.loadMatrix.launchOver(
      stream, call.rows * call.columns,
      LoadParameters{.input = input,
                     .matrix = matrix,
                     .status = status,
                     .failure = call.notFiniteStatus,
                     .dtype = call.dtype,
                     .readsOnlyLower = isSymmetric(call.routine)});
  input += call.rows * call.columns * getElementBytes(call.dtype);
}

void Factorizer::Job::store(size_t result, const MatrixView &matrix,
                            bool upperOnly) {
  int64_t count = int64_t(matrix.rows) * matrix.columns;
  owner.storeMatrix.launchOver(
      stream, count,
      StoreParameters{matrix, results[result], call.dtype, upperOnly});
  results[result] += count * getElementBytes(call.dtype);
}

void Factorizer::Job::check(cusolverStatus_t outcome) const {
  checkCusolver(outcome, "factor a matrix");
  owner.checkInfo.launchBlocks(
      stream, 1, InfoParameters{info, status, call.notConvergedStatus});
}

void Factorizer::Job::runQr() {
  if (k == 0)
    return;
  MatrixView a = view(getArray(offsets.matrix), m, n), r = a;
  r.rows = k;
  load(a);
  check(solver.geqrf(owner.handle, m, n, a.data, m, values, work,
                     owner.scratchLength, info));
  store(1, r, /*upperOnly=*/true);
  check(solver.orgqr(owner.handle, m, k, k, a.data, m, values, work,
                     owner.scratchLength, info));
  store(0, view(a.data, m, k));
}

/// The library takes no wide matrix. Stored by rows, one is its tall transpose,
/// whose U and Vh are our Vh and U, stored by rows.
void Factorizer::Job::runSvd() {
  bool isWide = m < n;
  MatrixView a = view(getArray(offsets.matrix), m, n, isWide);
  MatrixView u = view(getArray(offsets.u), m, offsets.leftColumns, isWide);
  MatrixView vh = view(getArray(offsets.vh), offsets.rightRows, n, isWide);
  char job = call.routine == Routine::Svd       ? 'S'
             : call.routine == Routine::FullSvd ? 'A'
                                                : 'N';
  if (k > 0) {
    int tall = std::max(m, n);
    load(a);
    check(solver.gesvd(owner.handle, job, job, tall, k, a.data, tall, values,
                       isWide ? vh.data : u.data, tall,
                       isWide ? u.data : vh.data, k, work, owner.scratchLength,
                       /*rwork=*/nullptr, info));
  } else {
    u.data = vh.data = nullptr;
  }
  if (call.routine == Routine::SingularValues)
    return store(0, view(values, 1, k));
  owner.normalizeSigns.launchBlocks(stream, k, SignParameters{u, vh});
  store(0, u);
  store(1, view(values, 1, k));
  store(2, vh);
}

void Factorizer::Job::runEigh() {
  if (n == 0)
    return;
  MatrixView a = view(getArray(offsets.matrix), n, n);
  load(a);
  check(solver.syevd(owner.handle, getEigenMode(call.routine),
                     CUBLAS_FILL_MODE_LOWER, n, a.data, n, values, work,
                     owner.scratchLength, info));
  store(0, view(values, 1, n));
  if (call.routine == Routine::Eigh)
    store(1, a);
}

//===----------------------------------------------------------------------===//
// Factorizer
//===----------------------------------------------------------------------===//

Factorizer::Factorizer(Gpu &gpu)
    : gpu(gpu), module(gpu, kFactorizePtx),
      loadMatrix(module.getKernel("loadMatrix")),
      storeMatrix(module.getKernel("storeMatrix")),
      normalizeSigns(module.getKernel("normalizeSigns")),
      checkInfo(module.getKernel("checkInfo")) {
  Gpu::Scope scope(gpu);
  checkCusolver(getCusolver().create(&handle), "start");
}

Factorizer::~Factorizer() {
  gpu.whenSettled([&] { getCusolver().destroy(handle); });
}

void Factorizer::factorize(const RoutineCall &call, int32_t *status) {
  // The library would wait for earlier collectives with no deadline.
  gpu.synchronize();
  reserveScratch(call.routine, call.rows, call.columns);

  Gpu::Scope scope(gpu);
  checkCusolver(getCusolver().setStream(handle, gpu.getComputeStream()),
                "use a stream");
  Job job(*this, call, status);
  for (int64_t index = 0; index < call.batch; ++index) {
    if (call.routine == Routine::Qr)
      job.runQr();
    else if (isSymmetric(call.routine))
      job.runEigh();
    else
      job.runSvd();
  }
}

} // namespace shardc::runtime
