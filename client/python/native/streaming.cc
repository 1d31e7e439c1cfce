#include "client/python/native/streaming.h"

#include "client/cpp/sample_writer.h"
#include "core/base/status_macros.h"

namespace batchwire::python {
namespace {

constexpr size_t kLeastSentWithoutGil = 4 * kMiB;

}  // namespace

// One thread's use of the reader.
class ObjectWriter::Turn {
 public:
  explicit Turn(ObjectWriter& writer)
      : reader_(writer.reader_), lock_(writer.mutex_, std::try_to_lock) {
    if (lock_) return;
    const nb::gil_scoped_release without_gil;
    lock_.lock();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { reader_.Release(); }

 private:
  SampleReader& reader_;
  std::unique_lock<std::mutex> lock_;
};

ObjectWriter::ObjectWriter(Link& link, const Strategy& strategy)
    : link_(link), reader_(Unwrap(Collator::Create(strategy)), SampleReader::Mode::kSending) {}

absl::Status ObjectWriter::Send(nb::handle object, nb::handle metadata, Seconds timeout) {
  if (!link_.HasRoom())
    BW_RETURN_IF_ERROR(Blocking(
        timeout, [&](const Timeout& limit) { return link_.Await(Link::Event::kRoom, limit); }));
  const Turn turn(*this);
  const Item item(object);
  if (!metadata.is_valid()) metadata = item.metadata;
  try {
    const absl::Span<const FieldView> fields = reader_.Read(item.data);
    metadata_.clear();
    if (metadata.is_valid()) EncodeValue(metadata, metadata_);
    std::optional<nb::gil_scoped_release> without_gil;
    if (SizeOf(fields) >= kLeastSentWithoutGil) without_gil.emplace();
    link_.Send(fields, metadata_);
  } catch (const BadValue& error) {
    link_.SendInvalid(error.path.value_or(Path()),
                      absl::StrCat(error.path ? "" : "in its metadata, ", error.what()));
  }
  return absl::OkStatus();
}

absl::Status ObjectWriter::SendMany(nb::handle columns, Seconds timeout) try {
  BW_RETURN_IF_ERROR(link_.CheckProcess());
  const Turn turn(*this);
  const absl::Span<const FieldView> fields = reader_.Read(columns);
  const auto send = [&](const Timeout& limit) {
    return SampleWriter(link_).SendMany(fields, limit);
  };
  // Small columns need room only once, and aren't worth another thread's turn with the GIL.
  const bool is_quick = link_.HasRoom() && SampleWriter(link_).FitsOneChunk(fields) &&
                        SizeOf(fields) < kLeastSentWithoutGil;
  return is_quick ? send({}) : Blocking(timeout, send);
} catch (const BadValue& error) {
  return absl::InvalidArgumentError(
      absl::StrCat("the column ", Quoted(error.path.value_or(Path())), ": ", error.what()));
}

Link& Live(Link& link) {
  Check(link.CheckProcess());
  return link;
}

nb::list SkippedSamples(Link& link) {
  nb::list samples;
  for (const InvalidSample& sample : Live(link).skipped())
    samples.append(nb::make_tuple(sample.sequence, LenientText(sample.reason), sample.epoch));
  return samples;
}

}  // namespace batchwire::python
