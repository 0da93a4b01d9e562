// The elementwise steps that a kernel of either family applies before it writes.
//
// Build options: ALL_FUNCTIONS (0 or 1). Without it there are only add and clamp, and the program
// builds much faster. Each graph::Function is defined under its own name.

#define EPILOGUE const Epilogue epilogue, __global const float *terms, SOURCE(operand)
#define PASS_EPILOGUE epilogue, terms, PASS(operand)

typedef struct {
  Lanes scale, shift, slope;
} Terms;

INLINE Terms terms_of(const Epilogue epilogue, __global const float* terms, int slice) {
#define ROW(row) *(__global const LooseLanes*)(terms + row * epilogue.term_pitch + 4 * slice)
  const Terms result = {ROW(0), ROW(1),
                        ALL_FUNCTIONS && epilogue.activation == kPrelu ? ROW(2) : 0.0f};
#undef ROW
  return result;
}

// Not fmax and fmin, which would swallow NaN.
INLINE Lanes clamped(Lanes x, float least, float most) {
  x = x < least ? (Lanes)(least) : x;
  return x > most ? (Lanes)(most) : x;
}

INLINE Lanes larger(const Lanes x, const Lanes y) { return (y > x) | (y != y) ? y : x; }

#if ALL_FUNCTIONS
INLINE Lanes sigmoid(const Lanes x) { return 1.0f / (1.0f + exp(-x)); }

INLINE Lanes hardsigmoid(const Lanes x) { return clamped(x + 3.0f, 0.0f, 6.0f) * (1.0f / 6); }

// All but the two in `activated`.
static Lanes apply(int function, const Lanes x, const Lanes y, float a, float b) {
  switch (function) {
    case kAffine:
      return a * x + b;
    case kLeakyRelu:
      return x > 0.0f ? x : a * x;
    case kElu:
      return x > 0.0f ? x : a * expm1(x);
    case kSoftplus:
      return a * x > b ? x : log1p(exp(a * x)) / a;
    case kLog:
      return a * log(x);
    case kLog1p:
      return log1p(x);
    case kExp:
      return exp(x);
    case kSigmoid:
      return sigmoid(x);
    case kTanh:
      return tanh(x);
    case kSilu:
      return x * sigmoid(x);
    case kGelu:
      return 0.5f * x * (1.0f + erf(x * M_SQRT1_2_F));
    case kGeluTanh:
      return x * sigmoid(M_SQRT2_F * M_2_SQRTPI_F * (x + 0.044715f * x * x * x));
    case kHardsigmoid:
      return hardsigmoid(x);
    case kAbs:
      return fabs(x);
    case kSquare:
      return x * x;
    case kSqrt:
      return sqrt(x);
    case kRsqrt:
      return 1.0f / sqrt(x);
    case kReciprocal:
      return 1.0f / x;
    case kAdd:
      return x + a * y;
    case kMultiply:
      return x * y;
    case kDivide:
      return x / y;
    case kMaximum:
      return larger(x, y);
    case kMinimum:
      return -larger(-x, -y);
    case kPrelu:
      return x > 0.0f ? x : y * x;
  }
  return NAN;
}
#endif

INLINE Lanes activated(const Epilogue epilogue, const Lanes x, const Lanes slope) {
#if ALL_FUNCTIONS
  // MobileNetV3's is as light as a clamp, so a call would show.
  if (epilogue.activation == kHardswish) return x * hardsigmoid(x);
  if (epilogue.activation != kClamp) {
    return apply(epilogue.activation, x, slope, epilogue.a, epilogue.b);
  }
#endif
  return clamped(x, epilogue.a, epilogue.b);
}

INLINE Lanes apply_epilogue(EPILOGUE, Lanes x, int n, int row, int column, int slice) {
  Lanes slope = 0.0f;
  if (epilogue.term_pitch != 0) {
    const Terms own = terms_of(epilogue, terms, slice);
    x = x * own.scale + own.shift;
    slope = own.slope;
  }
  if (epilogue.combines) {
    const Lanes y = read_operand(PASS(operand), pixel_at(operand, n, row, column), slice);
#if ALL_FUNCTIONS
    x = apply(epilogue.combination, x, y, epilogue.alpha, 0.0f);
#else
    x += epilogue.alpha * y;
#endif
  }
  return activated(epilogue, x, slope);
}

// Applies the epilogue to a vector of results, and writes its slices before `end`.
INLINE void finish(DESTINATION(y), EPILOGUE, const Lanes results, int n, int row, int column,
                   int slice, int end) {
  write_lanes(PASS(y), pixel_at(y, n, row, column), slice, end,
              apply_epilogue(PASS_EPILOGUE, results, n, row, column, slice));
}
