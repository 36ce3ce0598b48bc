//! The outbox and the dead-letter queue.

mod contract;
mod dead_letters;
mod disk_faults;
mod full_disk;
mod outbox;
mod outbox_restarts;
mod quotas;
mod redrive;
