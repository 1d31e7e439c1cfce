// Named sessions, which producers feed and ranks consume. Client::OpenSession starts here.
#pragma once

#include <optional>
#include <string>

#include "client/cpp/sample_writer.h"

namespace batchwire {

class Consumer;
class Producer;

// Names a session on a server. It holds no connection, so it is cheap to copy and to share.
class SessionHandle {
 public:
  struct ProducerOptions {
    // Unset: 0, or in an elastic session a new one.
    std::optional<uint32_t> index = {};
    // It may take over from one that vanished, and will start at its position().
    bool replayable = false;
  };

  struct ConsumerOptions {
    // It may be unset if world_size is 1.
    std::optional<uint32_t> rank = {};
    uint32_t replica = 0;
    // Batches are uploaded there ahead of their use.
    std::string device = "cpu";
  };

  // What only the client that asked to create it has.
  struct Creation {
    bool gave_resume = false;
    std::string warning;
  };

  // `reconnect` is as in ClientOptions.
  SessionHandle(Connector connect, std::optional<absl::Duration> reconnect,
                const v1::SessionInfo& info, Spec spec, const v1::Checkpoint& resume,
                Creation creation);

  const v1::SessionId& id() const { return id_; }
  const Spec& spec() const { return spec_; }
  // Says so if the spec is likely to fail at the end of an epoch.
  const std::string& warning() const { return creation_.warning; }

  absl::StatusOr<std::unique_ptr<Producer>> OpenProducer(const ProducerOptions& options,
                                                         const Timeout& timeout = {}) const;
  absl::StatusOr<std::unique_ptr<Consumer>> OpenConsumer(const ConsumerOptions& options,
                                                         const Timeout& timeout = {}) const;

  absl::StatusOr<v1::SessionStatus> Status(const Timeout& timeout = {}) const;
  // Ends the input with the samples that the session has received.
  absl::Status Finish(const Timeout& timeout = {}) const;
  absl::Status Delete(const Timeout& timeout = {}) const;

  // Adds to a DeadlineExceeded whom the session is waiting for.
  absl::Status Explain(absl::Status status) const;

 private:
  friend class Member;

  absl::StatusOr<Link::Pointer> Join(Method method, v1::Join join, const Link::Options& options,
                                     const Timeout& timeout) const;

  Connector connect_;
  std::optional<absl::Duration> reconnect_;
  absl::Duration grace_;
  v1::SessionId id_;
  Spec spec_;
  std::shared_ptr<const v1::Origin> origin_;
  Creation creation_;
};

// What producers and consumers have in common. After a fork they are dead in the child.
class Member {
 public:
  Member(SessionHandle session, uint64_t instance, Link::Pointer link)
      : session_(std::move(session)), instance_(instance), link_(std::move(link)) {}

  const SessionHandle& session() const { return session_; }
  Link& link() const { return *link_; }
  // The producer's index, or the consumer's rank.
  uint32_t index() const { return link_->progress().index; }
  // Of the next sample to send, or of the next step to take.
  Position position() const { return link_->progress().position; }

 protected:
  // Fails the session, telling the others why, and ends the call.
  void GiveUp(const std::string& reason);
  Link::Pointer TakeLink() { return std::move(link_); }

 private:
  SessionHandle session_;
  uint64_t instance_;
  Link::Pointer link_;
};

// Destroying one that hasn't finished aborts it. One that has finished keeps its samples, for as
// long as the process lives, until the ranks have them.
class Producer : public Member {
 public:
  using Member::Member;
  ~Producer();

  // As in SampleWriter.
  absl::Status Send(const Sample& sample, const Timeout& timeout = {}) {
    return session().Explain(SampleWriter(link()).Send(sample, timeout));
  }
  absl::Status SendMany(const Sample& columns, const Timeout& timeout = {}) {
    return session().Explain(SampleWriter(link()).SendMany(columns, timeout));
  }

  absl::Status EndEpoch(const Timeout& timeout = {});
  // These two wait until the session has received all samples, but not until they are consumed.
  absl::Status Flush(const Timeout& timeout = {});
  absl::Status Finish(const Timeout& timeout = {});
  // Consumers get what the session has received, and then an error with `reason`. After Finish
  // has succeeded it does nothing.
  void Abort(const std::string& reason);

  std::vector<InvalidSample> skipped() const { return link().skipped(); }
  // Complete after Flush or Finish.
  uint64_t num_skipped() const { return link().progress().summary.skipped; }

 private:
  bool is_over_ = false;
};

// Destroying one closes it.
class Consumer : public Member {
 public:
  using Member::Member;
  ~Consumer() { Close(); }

  // The next batch, or nothing at the end of each epoch and once the session has ended. Batches
  // come before any error.
  absl::StatusOr<std::optional<Batch>> Next(const Timeout& timeout = {});
  // Whether Next has returned the end of the session.
  bool is_finished() const { return link().progress().is_over; }
  // Of the whole session, as of the last end of an epoch.
  Summary summary() const { return link().progress().summary; }

  // What Client::ResumeSession takes. It covers all ranks' batches up to the last that Next
  // returned.
  v1::Checkpoint State() const;

  // Leaves. Another consumer of this rank may go on from here, within the server's grace time.
  void Close();
  // Fails the session at once.
  void Abort(const std::string& reason) { GiveUp(reason); }
};

}  // namespace batchwire
