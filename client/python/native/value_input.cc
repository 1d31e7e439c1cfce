// Serializes Python objects as Values, without the many messages that generated code would make.

#include "absl/strings/str_cat.h"
#include "batchwire/v1/data.pb.h"
#include "client/python/native/array_input.h"
#include "client/python/native/errors.h"
#include "client/python/native/values.h"
#include "core/wire/fields.h"

namespace batchwire::python {
namespace {

using v1::Value;

class ValueWriter {
 public:
  explicit ValueWriter(std::string& out) : out_(out) {}

  // `depth` containers are around `object`.
  void Write(nb::handle object, size_t depth) {
    if (PyUnicode_CheckExact(object.ptr())) return WriteBytes(object, Kind::kString);
    if (WriteNumber(object)) return;
    const TypeInfo& type = TypeOf(object);
    if (type.kind == Kind::kString || type.kind == Kind::kBytes)
      return WriteBytes(object, type.kind);
    if (IsArray(type.kind)) return WriteArray(object, type);
    if (IsContainer(type.kind)) return WriteContainer(object, type, depth + 1);
    if (type.kind == Kind::kNone ||
        (type.kind == Kind::kNumber && PyArray_IsScalar(object.ptr(), Generic) &&
         WriteNumber(object.attr("item")())))
      return;
    throw BadValue("an object of type " + TypeName(object) +
                   " cannot be sent; convert it to None, a number, a string, bytes, an array, or "
                   "containers of those");
  }

 private:
  void WriteVarint(int field, WireType type, uint64_t value) {
    AppendPrefix(Tag(field, type), value, out_);
  }

  void WriteDelimited(int field, std::string_view bytes) {
    CheckRoom(bytes.size());
    WriteVarint(field, kDelimited, bytes.size());
    out_ += bytes;
  }

  // A message's size comes first, but is known last. It nearly always fits the byte that is left.
  void WriteMessage(int field, auto write_contents) {
    WriteVarint(field, kDelimited, 0);
    const size_t start = out_.size();
    write_contents();
    if (out_.size() - start < 0x80) {
      out_[start - 1] = static_cast<char>(out_.size() - start);
      return;
    }
    std::string prefix;
    AppendPrefix(Tag(field, kDelimited), out_.size() - start, prefix);
    out_.replace(start - 2, 2, prefix);
  }

  // Returns false for anything but a bool, an int or a float.
  bool WriteNumber(nb::handle handle) {
    PyObject* number = handle.ptr();
    if (PyBool_Check(number)) {
      WriteVarint(Value::kBoolValue, kVarint, number == Py_True ? 1 : 0);
    } else if (PyLong_Check(number)) {
      WriteInt(number);
    } else if (PyFloat_Check(number)) {
      AppendVarint(Tag(Value::kDoubleValue, kFixed64), out_);
      const double value = PyFloat_AS_DOUBLE(number);
      out_.append(reinterpret_cast<const char*>(&value), sizeof(value));
    } else {
      return false;
    }
    return true;
  }

  void WriteInt(PyObject* number) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow == 0)
      return WriteVarint(Value::kIntValue, kVarint,
                         static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63));
    WriteVarint(Value::kUintValue, kVarint, PyLong_AsUnsignedLongLong(number));
    if (PyErr_Occurred() == nullptr) return;
    PyErr_Clear();
    throw BadValue("an int does not fit in 64 bits; pass it as a string");
  }

  void WriteBytes(nb::handle object, Kind kind) {
    nb::object copy;
    const std::string_view bytes = BytesOf(object, copy);
    WriteDelimited(kind == Kind::kBytes ? Value::kBytesValue
                   : copy.is_valid()    ? Value::kSurrogateStringValue
                                        : Value::kStringValue,
                   bytes);
  }

  void WriteArray(nb::handle object, const TypeInfo& type) {
    const ArrayInput input = ReadArray(object, type);
    const size_t size = NumElements(input.view.shape) * ElementSize(input.view.dtype);
    Value::Array head;
    head.set_dtype(static_cast<v1::Dtype>(input.view.dtype));
    head.mutable_shape()->Add(input.view.shape.begin(), input.view.shape.end());
    head.set_framework(type.kind == Kind::kTorch ? "torch" : "numpy");
    CheckRoom(size);
    WriteMessage(Value::kArrayValue, [&] {
      out_ += head.SerializeAsString();
      WriteVarint(Value::Array::kDataFieldNumber, kDelimited, size);
      out_.resize(out_.size() + size);
      Normalize(input.view, reinterpret_cast<std::byte*>(out_.data() + out_.size() - size));
    });
  }

  void WriteContainer(nb::handle object, const TypeInfo& type, size_t depth) {
    if (depth > kMaxNesting) {
      throw BadValue(absl::StrCat("containers are nested over ", kMaxNesting,
                                  " deep, or hold themselves; flatten them"));
    }
    if (type.kind == Kind::kAdapted && !nb::hasattr(object, "batch_size")) {
      throw BadValue(
          "an object of type " + TypeName(object) +
          " cannot be sent inside another that is kept; give its own field Keep, with fields=");
    }
    if (type.kind == Kind::kAdapted) return Write(type.helper(object), depth - 1);
    const auto write_field = [&](int field, nb::handle item) {
      WriteMessage(field, [&] { Write(item, depth); });
      CheckRoom(0);
    };
    const bool is_tuple = PyTuple_Check(object.ptr());
    if (is_tuple || type.kind == Kind::kList || type.kind == Kind::kTuple) {
      return WriteMessage(is_tuple ? Value::kTupleValue : Value::kListValue, [&] {
        for (const nb::handle item : object) write_field(Value::List::kValuesFieldNumber, item);
      });
    }
    const bool has_attributes = type.kind == Kind::kAttributes;
    WriteMessage(Value::kMapValue, [&] {
      for (const nb::handle key : has_attributes ? nb::handle(type.helper) : object) {
        WriteMessage(Value::Map::kEntriesFieldNumber, [&] {
          write_field(Value::Entry::kKeyFieldNumber, key);
          write_field(Value::Entry::kValueFieldNumber,
                      has_attributes ? nb::getattr(object, key) : nb::object(object[key]));
        });
      }
    });
  }

  void CheckRoom(size_t bytes) const {
    if (out_.size() + bytes <= kGiB) return;
    throw BadValue(
        "a value that is kept as it is takes over 1 GiB; make its arrays fields of their own");
  }

  std::string& out_;
};

}  // namespace

void EncodeValue(nb::handle object, std::string& out) {
  out.clear();
  ValueWriter(out).Write(object, 0);
}

}  // namespace batchwire::python
