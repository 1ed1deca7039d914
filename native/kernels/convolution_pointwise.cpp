// With one tap that reads each input, a convolution is a plain product with each image. That needs
// no transposition, and pays where the image is large enough to fill the vectors.
#include "kernels/convolution.h"
#include "kernels/products.h"

namespace sg {
namespace {

constexpr Index kBlockSide = 256, kRegionArea = 2048;  // of the weight's gradient

template <class T>
bool takes(const Convolution<T>& conv) {
  const auto is_identity = [](const Sweep& s) {
    return s.offsets == Sizes{0} && s.stride == 1 && s.inputs == s.outputs;
  };
  const Geometry& geometry = conv.geometry;
  return conv.groups == 1 && geometry.output_count() >= 48 && is_identity(geometry.z) &&
         is_identity(geometry.y) && is_identity(geometry.x);
}

}  // namespace

template <class T>
bool PointwiseConvolution<T>::apply(const Convolution<T>& conv, const Operands<T>& operands) {
  if (!takes(conv)) return false;
  const Index area = conv.target_area();
  const auto locate = [&](Index image) {
    return Product<T>{conv.outputs,
                      area,
                      conv.inputs,
                      conv.filters(operands.weight, 0).transposed(),
                      {operands.source + image * conv.inputs * area, area, 1},
                      nullptr,
                      {operands.target.template data<T>() + image * conv.outputs * area, area}};
  };
  multiply<T>(conv.table, conv.batch, locate, [&](const Block& block) {
    const Rows<T> c = locate(block.product).c.from(block.top, block.left);
    for (Index i = 0; operands.bias && i < block.rows; ++i) {
      T *const row = c.from(i, 0).data, term = operands.bias[block.top + i];
      for (Index j = 0; j < block.columns; ++j) row[j] += term;
    }
    operands.epilogue.on(block.rows)(c.data, block.columns);
  });
  return true;
}

template <class T>
bool PointwiseConvolution<T>::differentiate(const Convolution<T>& conv,
                                            const WeightOperands<T>& operands) {
  if (!takes(conv)) return false;
  // The right operand is transposed as it is packed, so it is the one with fewer channels.
  const bool is_swapped = conv.inputs > conv.outputs;
  const T *const left = is_swapped ? operands.source : operands.grad, *const right =
                                                                          is_swapped
                                                                              ? operands.grad
                                                                              : operands.source;
  const Index m = std::max(conv.inputs, conv.outputs), n = std::min(conv.inputs, conv.outputs);
  const Index area = conv.target_area(), length = even_share(area, kRegionArea);
  const Index per_image = ceil_div(area, length), across = ceil_div(n, kBlockSide);
  const Index height = even_share(m, kBlockSide);

  const auto sum = [&](Index block, Index begin, Index end, T* weight) {
    const Index i = block / across * height, rows = std::min(height, m - i);
    const Index j = block % across * kBlockSide, columns = std::min(kBlockSide, n - j);
    Scratch scratch;
    T* const sums = scratch.take<T>(rows * columns);
    T* const room = scratch.take<T>(kProductScratchBytes / sizeof(T));
    for (Index region = begin; region < end; ++region) {
      const Index image = region / per_image, first = region % per_image * length;
      conv.table.plain.product({rows,
                                columns,
                                std::min(length, area - first),
                                {left + (image * m + i) * area + first, area, 1},
                                {right + (image * n + j) * area + first, 1, area},
                                nullptr,
                                {sums, columns},
                                region > begin ? Product<T>::kAdd : Product<T>::kReplace},
                               room);
    }
    if (is_swapped) loops<T>().copy({sums, 1, columns}, columns, rows, {weight + j * m + i, m});
    else loops<T>().copy({sums, columns, 1}, rows, columns, {weight + i * n + j, n});
  };
  sum_over_regions(conv, ceil_div(m, height) * across, conv.batch * per_image, operands.weight,
                   sum);
  return true;
}

template struct PointwiseConvolution<float>;
template struct PointwiseConvolution<double>;

}  // namespace sg
