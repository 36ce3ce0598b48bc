//! The faults, and how each is brought about.

use std::io::ErrorKind;
use std::time::Duration;

use shardbridge_core::time::Moment;
use shardbridge_tests::oracle::Violation;

use crate::disk::Drive;
use crate::lease_store::Loses;
use crate::scenario::{LEASE_TTL, one_of};
use crate::temper::{IMPLEMENTATION_ERROR, NOT_AUTHORIZED, QUOTA_EXCEEDED, Rebuff, Trouble};
use crate::world::{Chore, World};

/// What can go wrong. A fault is counted when it has found something to strike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Cut,
    SilentLink,
    Delay,
    Outage,
    PartialWrite,
    Refusal,
    TargetRefuses,
    HangUp,
    FullQueue,
    Poison,
    Crash,
    CrashInWrite,
    PowerLoss,
    PowerLossInWrite,
    FullDisk,
    Stop,
    ShardCount,
    Reload,
    PausedRoute,
    Pause,
    PauseInTurn,
    StarvedThread,
    LeaseStoreCutOff,
    DatabaseCutOff,
    LostHost,
}

impl Fault {
    /// Those that a seed schedules. The others come with the network and with restarts.
    pub const SCHEDULED: [Self; 20] = [
        Self::Cut,
        Self::SilentLink,
        Self::Delay,
        Self::Outage,
        Self::Refusal,
        Self::TargetRefuses,
        Self::HangUp,
        Self::FullQueue,
        Self::Crash,
        Self::CrashInWrite,
        Self::PowerLoss,
        Self::PowerLossInWrite,
        Self::FullDisk,
        Self::Stop,
        Self::Reload,
        Self::PausedRoute,
        Self::Pause,
        Self::PauseInTurn,
        Self::StarvedThread,
        Self::LeaseStoreCutOff,
    ];

    /// Those that every seed with a database has.
    pub const OF_DATABASES: [Self; 3] = [Self::DatabaseCutOff, Self::LostHost, Self::Outage];

    /// Those that leave the router and its sources alone.
    pub const OF_TARGETS: [Self; 9] = [
        Self::Cut,
        Self::SilentLink,
        Self::Delay,
        Self::Outage,
        Self::Refusal,
        Self::TargetRefuses,
        Self::HangUp,
        Self::FullQueue,
        Self::PausedRoute,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Cut => "connection cut",
            Self::SilentLink => "silent link",
            Self::Delay => "delay",
            Self::Outage => "broker outage",
            Self::PartialWrite => "partial write",
            Self::Refusal => "some messages refused",
            Self::TargetRefuses => "error, wrong ACL or quota",
            Self::HangUp => "target hangs up",
            Self::FullQueue => "full queue",
            Self::Poison => "poison message",
            Self::Crash => "crash",
            Self::CrashInWrite => "crash in a disk write",
            Self::PowerLoss => "power loss",
            Self::PowerLossInWrite => "power loss in a disk write",
            Self::FullDisk => "write to a full or failing disk",
            Self::Stop => "clean restart",
            Self::ShardCount => "change of the shard count",
            Self::Reload => "reload",
            Self::PausedRoute => "paused route",
            Self::Pause => "pause past the lease",
            Self::PauseInTurn => "pause in the middle of a turn",
            Self::StarvedThread => "starved thread",
            Self::LeaseStoreCutOff => "lease store cut off",
            Self::DatabaseCutOff => "shared outbox cut off",
            Self::LostHost => "host lost with its disk",
        }
    }
}

impl World {
    pub fn inject(&mut self, fault: Fault) {
        let host = self.chance.usize(..self.hosts.len());
        let span = self.span_up_to(LEASE_TTL * 3);
        let until = self.now + span;
        match fault {
            Fault::Cut | Fault::SilentLink | Fault::Delay | Fault::Outage => {
                self.strike_connection(fault, until)
            }
            Fault::Refusal | Fault::TargetRefuses | Fault::HangUp | Fault::FullQueue => {
                let code = one_of(
                    &mut self.chance,
                    [IMPLEMENTATION_ERROR, NOT_AUTHORIZED, QUOTA_EXCEEDED],
                );
                let trouble = match fault {
                    Fault::Refusal => Trouble::Every(one_of(&mut self.chance, [2, 7, 53])),
                    Fault::TargetRefuses => Trouble::All(Rebuff::Code(code)),
                    Fault::HangUp => Trouble::All(Rebuff::HangUp),
                    _ => Trouble::FullQueue,
                };
                let ports = self.connections.values().map(|connection| connection.port);
                let ports: Vec<_> = ports
                    .filter(|&port| self.scenario.climate.may_strike(port))
                    .collect();
                if let Some(port) = self.chance.choice(ports) {
                    self.note(format_args!("port {port}: {trouble:?} for {span:?}"));
                    self.broker.temper.troubles.insert(port, (trouble, until));
                }
            }
            Fault::FullDisk => {
                let kind = one_of(
                    &mut self.chance,
                    [
                        ErrorKind::StorageFull,
                        ErrorKind::StorageFull,
                        ErrorKind::Other,
                    ],
                );
                // The first failure may come in the middle of a commit.
                let changes = self.chance.u32(..12);
                self.hosts[host].drive.state().condition.failure = Some((changes, kind));
                self.plan_chore(until, Chore::MendDisk(host));
            }
            Fault::CrashInWrite | Fault::PowerLossInWrite => {
                self.hosts[host].doom = fault;
                self.hosts[host].drive.state().condition.changes_left = Some(self.chance.u32(..60));
            }
            Fault::PauseInTurn => self.hosts[host].freeze = Some(LEASE_TTL + span),
            Fault::LeaseStoreCutOff if self.hosts.len() == 1 => {}
            Fault::LeaseStoreCutOff | Fault::DatabaseCutOff => {
                let loses = one_of(&mut self.chance, [Loses::Requests, Loses::Replies]);
                let hosts = one_of(
                    &mut self.chance,
                    [(host, host + 1), (host, host + 1), (0, self.hosts.len())],
                );
                let mut service = self.hosts[host].leases.service();
                let partitions = match fault {
                    Fault::LeaseStoreCutOff => &mut service.partitions,
                    _ => &mut service.database_partitions,
                };
                partitions[hosts.0..hosts.1].fill((loses, until + LEASE_TTL / 2));
                drop(service);
                self.fire(
                    fault,
                    format_args!("hosts {:?} for {span:?}", hosts.0..hosts.1),
                );
            }
            _ => self.strike_process(fault, host, span),
        }
    }

    fn strike_connection(&mut self, fault: Fault, until: Moment) {
        let open = self
            .connections
            .iter()
            .filter(|(_, connection)| connection.is_served && connection.socket.is_some());
        let open: Vec<_> = open
            .map(|(id, connection)| (*id, connection.port))
            .filter(|&(_, port)| self.scenario.climate.may_strike(port))
            .collect();
        let Some((id, port)) = self.chance.choice(open) else {
            return;
        };
        let (up, down) = one_of(
            &mut self.chance,
            [(true, true), (true, false), (false, true)],
        );
        let struck = self.connections.iter_mut().filter(|(other, connection)| {
            **other == id || (fault == Fault::Outage && connection.port == port)
        });
        for (_, connection) in struck {
            if matches!(fault, Fault::Cut | Fault::Outage) {
                connection.cut(self.now, &mut self.chance);
                continue;
            }
            let until = if fault == Fault::Delay {
                until
            } else {
                Moment::NEVER
            };
            for (is_held, held_until) in [
                (up, &mut connection.to_broker.held_until),
                (down, &mut connection.to_router.held_until),
            ] {
                if is_held {
                    *held_until = until.max(*held_until);
                }
            }
        }
        if fault == Fault::Outage {
            self.outages.insert(port, until);
        }
        self.fire(
            fault,
            format_args!("connection {id} to port {port}, up {up}, down {down}"),
        );
    }

    pub fn strike_process(&mut self, fault: Fault, index: usize, span: Duration) {
        let (now, host) = (self.now, &mut self.hosts[index]);
        let Some(process) = &mut host.process else {
            return;
        };
        match fault {
            Fault::Stop => process.stop(now),
            Fault::Pause => process.pauses.push((None, now + LEASE_TTL + span)),
            Fault::StarvedThread => {
                let threads: Vec<_> = process.threads(now).map(|(thread, _)| thread).collect();
                process
                    .pauses
                    .push((self.chance.choice(threads), now + span));
            }
            Fault::PausedRoute => {
                let stream = self.chance.usize(..self.scenario.streams.len());
                self.was_paused[stream] = true;
                process
                    .engine
                    .handle()
                    .set_paused(&format!("route-{stream}"), true);
                self.plan_chore(now + span, Chore::Resume(index));
            }
            Fault::Reload if process.engine.is_steady() => {
                host.tuning
                    .retune(self.oracle.next_edition(), &mut self.chance);
                for (stream, _) in (self.scenario.wirings.iter().enumerate())
                    .filter(|(_, wiring)| wiring.is_fickle)
                {
                    self.oracle.note_strict(stream);
                }
                let reloaded =
                    process
                        .engine
                        .reload(&self.scenario.plan(index, &host.tuning, &host.leases));
                process.wake_main(now);
                let is_drive_at_fault = host.drive.state().condition.is_faulty();
                if let (Err(error), false) = (reloaded, is_drive_at_fault) {
                    self.judge(Err(Violation::Other(format!("a reload failed: {error}"))));
                }
            }
            Fault::Crash | Fault::PowerLoss => {
                let process = host.process.take();
                self.end_process(index, process, fault == Fault::PowerLoss);
            }
            Fault::LostHost => {
                let process = host.process.take();
                self.end_process(index, process, true);
                let host = &mut self.hosts[index];
                (host.drive, host.starts_at) = (Drive::default(), host.starts_at + span);
            }
            _ => return,
        }
        self.fire(fault, format_args!("host {index}, {span:?}"));
    }
}
