#include "core/collate/field.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/parallel.h"
#include "core/base/status_macros.h"
#include "core/tensor/integers.h"

namespace batchwire {
namespace {

// An empty tensor has a say only where all are empty, and `[]` never has.
absl::StatusOr<DType> PromotedDType(const Field& field) {
  Promotion filled;
  Promotion empty;
  for (const Run& run : field.runs()) {
    if (run.dtype != DType::kEmptyList) (run.value_bytes > 0 ? filled : empty).Add(run.dtype);
  }
  if (filled.empty())
    return empty.empty() ? DType::kFloat64 : empty.Result().value_or(DType::kFloat64);
  if (const std::optional<DType> result = filled.Result()) return *result;

  const Run& first = *std::ranges::find_if(field.runs(), &Run::value_bytes);
  const Run& culprit = *std::ranges::find_if(field.runs(), [&](const Run& run) {
    return run.value_bytes > 0 && run.dtype != first.dtype &&
           !(IsConvertible(run.dtype) && IsConvertible(first.dtype));
  });
  return field.Error(
      culprit.first,
      absl::StrFormat("got %s, but %s has %s; complex and float8 tensors are not "
                      "converted, so give all samples one dtype",
                      DTypeName(culprit.dtype), field.SampleName(first), DTypeName(first.dtype)));
}

// Some of a run's elements, which one thread converts.
struct Conversion {
  static constexpr size_t kMostElements = 32'768;

  const std::byte* ElementAt(size_t index) const {
    return source->data + (first + index) * ElementSize(source->dtype);
  }

  void Perform(DType dtype, Rounding rounding) {
    culprit = Convert(source->dtype, ElementAt(0), dtype, target, count, rounding);
  }

  absl::Status Error(const Path& path, const SampleIds& ids, DType dtype, Rounding rounding) const {
    const std::string value = ElementToString(source->dtype, ElementAt(*culprit));
    return SampleError(
        ids.SequenceAt(source->first + (first + *culprit) / NumElements(source->shape())), path,
        rounding == Rounding::kExact
            ? absl::StrFormat("the %s value %s would change in %s, which this field becomes; "
                              "give all samples one dtype, or choose one with dtype=",
                              DTypeName(source->dtype), value, DTypeName(dtype))
            : absl::StrFormat("the value %s does not fit in %s; choose a wider dtype=", value,
                              DTypeName(dtype)));
  }

  const Run* source;
  size_t first;
  size_t count;
  std::byte* target;
  std::optional<size_t> culprit = {};
};

}  // namespace

std::string Field::SampleName(const Run& run) const {
  return absl::StrCat("sample ", ids->SequenceAt(run.first));
}

absl::Status Field::Error(size_t row, absl::string_view problem) const {
  return SampleError(ids->SequenceAt(row), path(), problem);
}

absl::Status Field::ShapeError(const Run& run, absl::string_view action,
                               absl::string_view remedy) const {
  // The later sample is the one to blame.
  const bool is_later = run.first > model->first;
  const Run& culprit = is_later ? run : *model;
  const Run& other = is_later ? *model : run;
  return Error(culprit.first, absl::StrFormat("got shape %s, but %s has %s, and %s; %s",
                                              ShapeToString(culprit.shape()), SampleName(other),
                                              ShapeToString(other.shape()), action, remedy));
}

absl::StatusOr<size_t> Field::Axis(int dim, size_t rank, absl::string_view option) const {
  const auto axes = static_cast<int>(rank);
  if (dim >= -axes && dim < axes) return static_cast<size_t>(dim < 0 ? dim + axes : dim);
  return Error(model->first,
               absl::StrFormat("%s=%d is out of range for shape %s; use %d to %d, or give this "
                               "field a strategy of its own with fields=",
                               option, dim, ShapeToString(model->shape()), -axes, axes - 1));
}

std::vector<int64_t> Field::Extents(size_t axis) const {
  std::vector<int64_t> extents(num_samples());
  for (const Run& run : runs()) {
    if (!IsBare(run)) std::fill_n(extents.begin() + run.first, run.count, run.extents[axis]);
  }
  return extents;
}

absl::StatusOr<Field> MakeField(const Column& column, const SampleIds& ids,
                                std::optional<DType> dtype, Plan& plan) {
  const auto shaped = std::ranges::find_if_not(column.runs, IsBare);
  const size_t model = shaped == column.runs.end() ? 0 : shaped - column.runs.begin();
  Field field{&column, &ids, &column.runs[model], column.runs[model].dtype};
  bool one_dtype = field.dtype != DType::kEmptyList;
  for (const Run& run : column.runs) {
    one_dtype &= run.dtype == field.dtype;
    if (run.rank != field.rank() && (!IsBare(run) || field.rank() == 0)) [[unlikely]] {
      return field.ShapeError(run, "collating needs the same number of axes",
                              "reshape it, or use Keep for this field");
    }
  }
  if (one_dtype && dtype.value_or(field.dtype) == field.dtype) return field;

  if (dtype) {
    field.dtype = *dtype;
  } else {
    BW_ASSIGN_OR_RETURN(field.dtype, PromotedDType(field));
    // What promotion does to a value depends on the rest of its batch.
    if (plan.mode() == Plan::Mode::kCheck) return field;
  }
  BW_ASSIGN_OR_RETURN(field.column,
                      ConvertColumn(column, ids, field.dtype,
                                    dtype ? Rounding::kNearestEven : Rounding::kExact, plan));
  field.model = &field.runs()[model];
  return field;
}

absl::StatusOr<const Column*> ConvertColumn(const Column& column, const SampleIds& ids, DType dtype,
                                            Rounding rounding, Plan& plan) {
  Column& converted = plan.ScratchColumn(column.path);
  converted.runs = column.runs;
  size_t scratch_bytes = 0;
  for (Run& run : converted.runs) {
    if (run.dtype == dtype || !IsNumeric(run.dtype)) continue;
    if (run.value_bytes > 0 && !(IsConvertible(run.dtype) && IsConvertible(dtype))) {
      return SampleError(ids.SequenceAt(run.first), column.path,
                         absl::StrFormat("cannot convert %s to %s, as complex and float8 tensors "
                                         "are not converted; convert it before collating",
                                         DTypeName(run.dtype), DTypeName(dtype)));
    }
    const std::optional<size_t> bytes = ByteSize(dtype, run.shape());
    if (!bytes) {
      return SampleError(ids.SequenceAt(run.first), column.path,
                         absl::StrFormat("in %s, shape %s would overflow the limit of 64 TiB for a "
                                         "tensor; correct the shape",
                                         DTypeName(dtype), ShapeToString(run.shape())));
    }
    run.value_bytes = *bytes;
    run.dtype = dtype;
    if (run.data != nullptr) scratch_bytes += run.size_bytes();
  }
  // Scalars, which may be counts, are read even to measure.
  if (plan.mode() == Plan::Mode::kMeasure && std::ranges::any_of(column.runs, &Run::rank))
    return &converted;

  BW_ASSIGN_OR_RETURN(std::byte * target, plan.Scratch(scratch_bytes));
  std::vector<Conversion> conversions;
  for (size_t i = 0; i < column.runs.size(); ++i) {
    const Run& source = column.runs[i];
    Run& run = converted.runs[i];
    if (source.dtype == run.dtype || source.data == nullptr || run.value_bytes == 0) continue;
    const size_t count = NumElements(run.shape()) * run.count;
    for (size_t first = 0; first < count; first += Conversion::kMostElements) {
      conversions.push_back({&source, first, std::min(Conversion::kMostElements, count - first),
                             target + first * ElementSize(dtype)});
    }
    run.data = std::exchange(target, target + run.size_bytes());
  }
  ParallelFor(conversions.size(), scratch_bytes,
              [&](size_t i) { conversions[i].Perform(dtype, rounding); });
  for (const Conversion& conversion : conversions) {
    if (conversion.culprit) return conversion.Error(column.path, ids, dtype, rounding);
  }
  return &converted;
}

absl::Status PlanVector(const Path& path, absl::Span<const int64_t> values, Plan& plan) {
  BW_ASSIGN_OR_RETURN(std::byte * copy, plan.AddComputed(Output::Kind::kGenerated, path,
                                                         DType::kInt64, {std::ssize(values)}));
  if (copy != nullptr) std::ranges::copy(values, reinterpret_cast<int64_t*>(copy));
  return absl::OkStatus();
}

absl::Status PlanBatchIndex(const Path& path, const std::vector<int64_t>& rows, Plan& plan) {
  BW_RETURN_IF_ERROR(plan.AddTensor(Output::Kind::kGenerated, path, DType::kInt64,
                                    {std::accumulate(rows.begin(), rows.end(), int64_t{0})}));
  std::vector<int64_t> samples(rows.size());
  std::iota(samples.begin(), samples.end(), 0);
  size_t offset = 0;
  for (const int64_t sample : samples) {
    const size_t bytes = static_cast<size_t>(rows[sample]) * sizeof(int64_t);
    plan.Fill(offset, Int64Pattern(sample), bytes);
    offset += bytes;
  }
  plan.Place({Placement::Kind::kJoined, 0, rows, std::move(samples)});
  return absl::OkStatus();
}

absl::Status PlanOffsets(const Path& path, const std::vector<int64_t>& rows, Plan& plan) {
  BW_RETURN_IF_ERROR(PlanVector(path, Offsets(rows), plan));
  plan.Place({Placement::Kind::kOffsets});
  return absl::OkStatus();
}

}  // namespace batchwire
