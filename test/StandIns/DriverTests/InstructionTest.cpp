//===- InstructionTest.cpp - What instructions compute --------------------===//
//
// The expected values are worked out from the PTX manual.
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

#include <bit>
#include <cmath>
#include <random>

using namespace shardc::standin;
using testing::Each;

namespace {
struct Case {
  /// Reads registers 1 to 3 of any width, and writes one register 0.
  std::string statement;
  std::array<uint64_t, 3> sources;
  uint64_t result;
};

class Instructions : public DriverTest {
protected:
  /// Runs `statement` with a thread for each row of sources.
  std::vector<uint64_t>
  evaluate(const std::string &statement,
           const std::vector<std::array<uint64_t, 3>> &rows) {
    std::string body = "sub.u64 d4, own, data; mad.lo.u64 own, d4, 6, data;";
    for (int i = 0; i < 3; ++i) {
      std::string n = std::to_string(i + 1);
      body += "ld.b64 d" + n + ", [own+" + std::to_string(8 * i) +
              "]; cvt.u32.u64 r" + n + ", d" + n + "; cvt.u16.u64 h" + n +
              ", d" + n + "; setp.ne.u64 p" + n + ", d" + n + ", 0;";
    }
    body += "mov.b16 h0, 0; mov.b32 r0, 0; mov.b64 d0, 0; mov.pred p0, 0;" +
            statement +
            R"(; selp.b64 d0, 1, d0, p0; cvt.u64.u32 d1, r0; cvt.u64.u16 d2, h0;
            or.b64 d0, d0, d1; or.b64 d0, d0, d2; st.b64 [own], d0;)";
    CUdeviceptr data = upload(rows);
    unsigned threads = rows.size() % 32 ? 1 : 32;
    EXPECT_OK(launch(load(wrap(body)), data, threads, rows.size() / threads));
    std::vector<uint64_t> results;
    for (auto row : download<std::array<uint64_t, 3>>(data, rows.size()))
      results.push_back(row[0]);
    return results;
  }

  void check(const std::vector<Case> &cases) {
    for (const Case &c : cases)
      EXPECT_EQ(evaluate(c.statement, {c.sources})[0], c.result)
          << c.statement << " of " << testing::PrintToString(c.sources);
  }

  void checkLanes(const std::string &body, uint32_t (*expected)(uint32_t),
                  unsigned threads = 32) {
    std::vector<uint32_t> results = run(body, threads);
    for (uint32_t thread = 0; thread < threads; ++thread)
      EXPECT_EQ(results[thread], expected(thread))
          << body << " in thread " << thread;
  }
};

/// A 16-bit float type, described by its numbers rather than by bit tricks.
struct Format {
  double decode(uint64_t bits) const {
    int exponent = (bits & 0x7FFF) >> fractionBits;
    int fraction = bits % (1 << fractionBits);
    double magnitude =
        exponent == 2 * bias + 1
            ? (fraction ? NAN : INFINITY)
            : std::ldexp(fraction + (exponent ? 1 << fractionBits : 0),
                         std::max(exponent, 1) - bias - fractionBits);
    return bits & 0x8000 ? -magnitude : magnitude;
  }

  double round(double x, double (*toInteger)(double)) const {
    if (!std::isfinite(x) || x == 0)
      return x;
    int scale = std::max(std::ilogb(x), 1 - bias) - fractionBits;
    double rounded = std::ldexp(toInteger(std::ldexp(x, -scale)), scale);
    double largest = std::ldexp(2 - std::ldexp(1, -fractionBits), bias);
    if (std::fabs(rounded) <= largest)
      return rounded;
    return std::copysign(toInteger(std::copysign(0.75, x)) ? INFINITY : largest,
                         x);
  }

  std::string name;
  int fractionBits, bias;
};
} // namespace

static const Format formats[] = {{"f16", 10, 15}, {"bf16", 7, 127}};
static constexpr uint64_t ones = ~uint64_t(), top = uint64_t(1) << 63;
static constexpr uint64_t nan32 = 0x7FFFFFFF;

static uint64_t f32(float x) { return std::bit_cast<uint32_t>(x); }
static uint64_t f64(double x) { return std::bit_cast<uint64_t>(x); }

static bool isSame(double x, double y) {
  return f64(x) == f64(y) || (std::isnan(x) && std::isnan(y));
}

TEST_F(Instructions, Integers) {
  check({{"add.s16 h0, h1, h2", {0x7FFF, 2}, 0x8001},
         {"mul.hi.s32 r0, r1, r2", {ones, 5}, 0xFFFFFFFF},
         {"mul.hi.u64 d0, d1, d2", {ones, 5}, 4},
         {"mul.wide.s16 r0, h1, h2", {ones, 3}, 0xFFFFFFFD},
         {"mad.wide.u32 d0, r1, r2, d3", {ones, 2, 3}, 0x200000001},
         {"mul24.lo.s32 r0, r1, r2", {0x12FFFFFF, 2}, 0xFFFFFFFE},
         {"mul24.hi.u32 r0, r1, r2", {0xFFFFFF, 0x10000}, 0xFFFFFF},
         {"div.s64 d0, d1, d2", {top, ones}, top},
         {"rem.s32 r0, r1, r2", {uint64_t(-7), 3}, 0xFFFFFFFF},
         {"div.u32 r4, r1, r2", {1, 0}, 0},
         {"min.s16 h0, h1, h2", {0x8000, 1}, 0x8000},
         {"min.u16 h0, h1, h2", {0x8000, 1}, 1},
         {"abs.s32 r0, r1", {ones}, 1},
         {"sad.s32 r0, r1, r2, r3", {ones, 4, 10}, 15},
         {"add.cc.u32 r4, r1, r2; addc.cc.u32 r4, r1, 0; addc.u32 r0, r3, 0",
          {ones, 1, 7},
          8},
         {"sub.cc.u64 d4, d1, d2; subc.cc.u64 d4, d1, d1; subc.u64 d0, d3, 0",
          {0, 1, 7},
          6},
         {"mad.lo.cc.u32 r4, r1, r2, r3; madc.hi.u32 r0, r1, r2, 0",
          {ones, 2, 2},
          2},
         {"setp.lt.s32 p0, r1, r2", {ones, 0}, 1},
         {"setp.hs.u32 p0, r1, r2", {ones, 0}, 1},
         {"setp.eq.and.u32 p4|p0, r1, r2, !p3", {1, 2, 0}, 1},
         {"set.gt.u32.s16 r0, h1, h2", {2, 1}, 0xFFFFFFFF}});
}

TEST_F(Instructions, Bits) {
  check({{"shl.b32 r0, r1, r2", {1, 32}, 0},
         {"shr.s16 h0, h1, r2", {0x8000, 99}, 0xFFFF},
         {"shr.u64 d0, d1, r2", {top, 64}, 0},
         {"shf.l.wrap.b32 r0, r1, r2, r3", {0xAB000000, 0xCD, 40}, 0xCDAB},
         {"shf.r.clamp.b32 r0, r1, r2, r3", {1, 2, 40}, 2},
         {"bfe.s32 r0, r1, r2, r3", {0xF80, 4, 4}, 0xFFFFFFF8},
         {"bfe.u64 d0, d1, r2, r3", {ones, 60, 8}, 15},
         {"bfe.s32 r0, r1, r2, r3", {ones, 4, 0}, 0},
         {"bfi.b32 r0, r1, r2, r3, 8", {0x1AB, 0xFFFFFFFF, 4}, 0xFFFFFABF},
         {"szext.clamp.s32 r0, r1, r2", {0x80, 8}, 0xFFFFFF80},
         {"bmsk.clamp.b32 r0, r1, r2", {28, 40}, 0xF0000000},
         {"prmt.b32 r0, r1, r2, 0x3B70U", {0x83020100, 0x07060504}, 0x83FF0700},
         {"lop3.b32 r0, r1, r2, r3, 0xCA", {0xF0, 0xCC, 0xAA}, 0xCA},
         {"popc.b64 r0, d1", {ones}, 64},
         {"clz.b32 r0, r1", {0}, 32},
         {"brev.b64 d0, d1", {3}, top | top >> 1},
         {"bfind.s32 r0, r1", {0xFFFFFF00}, 7},
         {"bfind.shiftamt.u32 r0, r1", {1}, 31},
         {"bfind.u32 r0, r1", {0}, 0xFFFFFFFF},
         {"not.pred p0, p1", {0}, 1},
         {"mov.b64 {h4, h5, h0, _}, d1", {0x4444333322221111}, 0x3333},
         {"mov.b64 d0, {h1, h2, h3, 4}", {1, 2, 3}, 0x4000300020001}});
}

TEST_F(Instructions, Floats) {
  float tiny = 0x1p-40f;
  check({{"add.rp.f32 r0, r1, r2", {f32(1), f32(tiny)}, f32(1) + 1},
         {"sub.rz.f32 r0, r1, r2", {f32(1), f32(tiny)}, f32(1) - 1},
         {"div.rm.f64 d0, d1, d2", {f64(-1), f64(3)}, f64(-1.0 / 3) + 1},
         {"sqrt.rp.f32 r0, r1", {f32(2)}, f32(std::sqrt(2.f)) + 1},
         {"fma.rn.f32 r0, r1, r1, r2",
          {f32(1 + 0x1p-20f), f32(-1 - 0x1p-19f)},
          f32(tiny)},
         {"mul.f32 r0, r1, r2", {2, f32(0.5)}, 1},
         {"mul.ftz.f32 r0, r1, r2", {f32(-0x1p-126f), f32(0.5)}, f32(-0.f)},
         {"sub.f32 r0, r1, r1", {f32(INFINITY)}, nan32},
         {"add.sat.f32 r0, r1, r1", {nan32}, 0},
         {"max.f32 r0, r1, r2", {nan32, f32(-1)}, f32(-1)},
         {"max.NaN.f32 r0, r1, r2", {f32(1), f32(NAN)}, nan32},
         {"min.f64 d0, d1, d2", {0, top}, top},
         {"max.f32 r0, r1, r2", {0, f32(-0.f)}, 0},
         {"copysign.f32 r0, r1, r2", {f32(-1), f32(3)}, f32(-3)},
         {"div.approx.f32 r0, r1, r1", {f32(0x1p127f)}, 0},
         {"rcp.approx.ftz.f64 d0, d1", {f64(3)}, 0x3FD5555500000000},
         {"setp.ne.f32 p0, r1, r1", {nan32}, 0},
         {"setp.neu.f32 p0, r1, r1", {nan32}, 1},
         {"setp.geu.f64 p0, d1, d2", {f64(1), f64(2)}, 0},
         {"setp.leu.f64 p0, d1, d2", {f64(1), f64(1)}, 1},
         {"testp.subnormal.f32 p0, r1", {1}, 1},
         {"add.rn.f16x2 r0, r1, r2", {0x3C004000, 0x3C003C00}, 0x40004200},
         {"neg.bf16x2 r0, r1", {0x80000001}, 0x8001},
         {"max.NaN.bf16x2 r0, r1, r2", {0x7FC03F80, 0x3F804000}, 0x7FFF4000},
         {"setp.lt.f16x2 p4|p0, r1, r2", {0x3C004000, 0x40003C00}, 1},
         {"fma.rn.relu.f16 h0, h1, h2, h3", {0x3C00, 0xC000, 0x3C00}, 0},
         // 17 * 17 is a tie, which the tiny addend breaks.
         {"fma.rn.bf16 h0, h1, h1, h2", {0x4188, 0x0080}, 0x4391},
         {"fma.rn.bf16 h0, h1, h1, h2", {0x4188, 0}, 0x4390}});
}

TEST_F(Instructions, Conversions) {
  check({{"cvt.s32.s8 r0, r1", {0x180}, 0xFFFFFF80},
         {"cvt.u64.s16 d0, h1", {0xFFFF}, ones},
         {"cvt.sat.u8.s32 r0, r1", {ones}, 0},
         {"cvt.sat.s8.u32 r0, r1", {ones}, 127},
         {"cvt.rni.s32.f32 r0, r1", {f32(2.5)}, 2},
         {"cvt.rmi.s32.f32 r0, r1", {f32(-0.5)}, 0xFFFFFFFF},
         {"cvt.rzi.s32.f32 r0, r1", {f32(1e20f)}, 0x7FFFFFFF},
         {"cvt.rzi.u16.f64 h0, d1", {f64(-3)}, 0},
         {"cvt.rzi.s32.f32 r0, r1", {nan32}, 0},
         {"cvt.rzi.s64.f32 d0, r1", {nan32}, top},
         {"cvt.rzi.u64.f64 d0, d1", {f64(0x1p63)}, top},
         {"cvt.rpi.f16.f16 h0, h1", {0x3C01}, 0x4000},
         {"cvt.rz.f32.u64 r0, d1", {ones}, f32(0x1p64f) - 1},
         {"cvt.rp.f32.s32 r0, r1", {(1 << 24) + 1}, f32(0x1p24f) + 1},
         {"cvt.rm.f64.u64 d0, d1", {0}, 0},
         {"cvt.rn.bf16.u64 h0, d1", {top + (top >> 8) + 1}, 0x5F01},
         {"cvt.rn.f16.s16 h0, h1", {0xFFFF}, 0xBC00},
         {"cvt.rp.f32.f64 r0, d1", {f64(1) + 1}, f32(1) + 1},
         {"cvt.rn.bf16x2.f32 r0, r1, r2", {f32(1), f32(2)}, 0x3F804000},
         {"st.b8 [own], h1; ld.s8 r0, [own]", {0x1FE}, 0xFFFFFFFE}});
}

TEST_F(Instructions, RoundToHalvesInEveryMode) {
  const std::pair<std::string, double (*)(double)> modes[] = {
      {"rn", std::nearbyint},
      {"rz", std::trunc},
      {"rm", std::floor},
      {"rp", std::ceil}};
  for (const Format &format : formats) {
    // Values of the type, the ties between them, and what is next to either.
    std::vector<std::array<uint64_t, 3>> rows;
    for (uint64_t bits = 0; bits < 0x10000; bits += bits % 128 == 1 ? 125 : 1) {
      double x = format.decode(bits), step = x - format.decode(bits - 1);
      for (double near : {x, x + step / 2})
        for (int offset : {-1, 0, 1})
          rows.push_back({f64(near) + offset, f32(near) + offset, bits});
    }
    for (const auto &[mode, toInteger] : modes) {
      std::string convert = "cvt." + mode + "." + format.name;
      auto fromDoubles = evaluate(convert + ".f64 h0, d1", rows);
      auto fromFloats = evaluate(convert + ".f32 h0, r2", rows);
      for (size_t i = 0; i < rows.size(); ++i) {
        auto wide = std::bit_cast<double>(rows[i][0]);
        auto narrow = std::bit_cast<float>(uint32_t(rows[i][1]));
        ASSERT_PRED2(isSame, format.decode(fromDoubles[i]),
                     format.round(wide, toInteger))
            << convert << " " << wide;
        ASSERT_PRED2(isSame, format.decode(fromFloats[i]),
                     format.round(narrow, toInteger))
            << convert << " " << narrow;
      }
    }
    auto widened = evaluate("cvt.f64." + format.name + " d0, h3", rows);
    for (size_t i = 0; i < rows.size(); ++i)
      ASSERT_PRED2(isSame, std::bit_cast<double>(widened[i]),
                   format.decode(rows[i][2]));
  }
}

TEST_F(Instructions, RoundHalfArithmeticOnce) {
  std::mt19937 random;
  std::vector<std::array<uint64_t, 3>> rows(1 << 14);
  for (auto &row : rows)
    row = {random() & 0xFFFF, random() & 0xFFFF, random() & 0xFFFF};
  const Format &format = formats[0];
  auto sums = evaluate("add.rn.f16 h0, h1, h2", rows);
  auto fused = evaluate("fma.rn.f16 h0, h1, h2, h3", rows);
  for (size_t i = 0; i < rows.size(); ++i) {
    double x = format.decode(rows[i][0]), y = format.decode(rows[i][1]);
    ASSERT_PRED2(isSame, format.decode(sums[i]),
                 format.round(x + y, std::nearbyint));
    ASSERT_PRED2(
        isSame, format.decode(fused[i]),
        format.round(x * y + format.decode(rows[i][2]), std::nearbyint));
  }
}

TEST_F(Instructions, Atomics) {
  auto update = [](const std::string &operation) {
    return "atom.global." + operation + "; ld.b32 r0, [own]";
  };
  check({{"atom.exch.b64 d0, [own], d2", {5, 6}, 5},
         {update("min.s32 r4, [own], r2"), {1, ones}, 0xFFFFFFFF},
         {update("max.u32 r4, [own], r2"), {1, ones}, 0xFFFFFFFF},
         {update("inc.u32 r4, [own], r2"), {4, 4}, 0},
         {update("dec.u32 r4, [own], r2"), {0, 4}, 4},
         {update("cas.b32 r4, [own], r2, r3"), {1, 1, 9}, 9},
         {update("cas.b32 r4, [own], r2, r3"), {1, 2, 9}, 1},
         {update("add.f32 r4, [own], r2"), {1, 1}, 0},
         {update("add.noftz.f16x2 r4, [own], r2"),
          {0x3C000001, 0x3C000001},
          0x40000002}});
  EXPECT_THAT(run("st.shared.b32 [s], 0; bar.sync 0; red.shared.add.u32 [s], "
                  "tid; bar.sync 0;"
                  "ld.shared.b32 r0, [s];",
                  100),
              Each(4950u));
}

TEST_F(Instructions, Shuffles) {
  checkLanes("shfl.sync.up.b32 r0, tid, 3, 0, -1;",
             [](uint32_t i) { return i < 3 ? i : i - 3; });
  checkLanes(
      "shfl.sync.down.b32 r0|p0, tid, 2, 0x181F, -1; @!p0 mov.b32 r0, 99;",
      [](uint32_t i) { return i % 8 < 6 ? i + 2 : 99; });
  checkLanes(
      "shfl.sync.bfly.b32 r0, tid, 5, 31, -1;",
      [](uint32_t i) { return i ^ 5; }, 64);
  checkLanes("shfl.sync.idx.b32 r0, tid, 19, 0x101F, -1;",
             [](uint32_t i) { return i / 16 * 16 + 3; });
}

TEST_F(Instructions, Votes) {
  const std::string few = "setp.lt.u32 p1, tid, 3;";
  EXPECT_THAT(run(few + "vote.sync.ballot.b32 r0, !p1, -1;"), Each(~7u));
  EXPECT_THAT(
      run(few + "vote.sync.any.pred p0, p1, -1; selp.b32 r0, 1, 0, p0;"),
      Each(1u));
  EXPECT_THAT(
      run(few + "vote.sync.all.pred p0, p1, -1; selp.b32 r0, 1, 0, p0;"),
      Each(0u));
  EXPECT_THAT(run(few + "bar.red.popc.u32 r0, 0, !p1;", 70), Each(67u));
  EXPECT_THAT(run("sub.s32 r1, 9, tid; redux.sync.min.s32 r0, r1, -1;"),
              Each(-22u));
  checkLanes("and.b32 r1, tid, 1; match.any.sync.b32 r0, r1, -1;",
             [](uint32_t i) { return 0x55555555u << i % 2; });
  checkLanes(few + "mov.b32 r0, %lanemask_lt; @p1 activemask.b32 r0;",
             [](uint32_t i) { return i < 3 ? 7 : (1u << i) - 1; });
}

TEST_F(Instructions, GenericAddressesReachEachSpace) {
  checkLanes(
      R"(.local .b32 l; cvta.local.u64 d1, l; cvt.u64.u32 d2, slot; cvta.shared.u64 d2, d2;
                st.local.b32 [l], 100; st.shared.b32 [slot], 200;
                setp.lt.u32 p0, tid, 10; selp.b64 d0, d1, d2, p0;
                setp.lt.u32 p0, tid, 20; selp.b64 d0, d0, own, p0; ld.b32 r0, [d0];)",
      [](uint32_t i) { return i < 10   ? 100
                              : i < 20 ? 200
                                       : i; });
}
