//! What the router should achieve beside its peers on Mosquitto.

use serde::Serialize;

use super::WIDE;
use crate::harness::brokered::{Case, Figure};
use crate::harness::peers::Contender::{self, MosquittoBridge, NodeRed, Router, RouterOnAllCores};
use crate::harness::table;
use crate::operator::shovel::Bound::{self, AtLeast, AtMost};

/// The window, the contender, its baseline, the figure, and the bound on the ratio of their medians.
const TARGETS: [(u16, Contender, Contender, Quantity, Bound); 7] = [
    (WIDE, Router, MosquittoBridge, Quantity::Rate, AtLeast(1.0)),
    (WIDE, Router, MosquittoBridge, Quantity::Cpu, AtMost(0.12)),
    (WIDE, Router, NodeRed, Quantity::Cpu, AtMost(0.1)),
    (WIDE, Router, NodeRed, Quantity::Memory, AtMost(0.1)),
    (
        WIDE,
        Contender::ReshapingRouter,
        Contender::ReshapingNodeRed,
        Quantity::Cpu,
        AtMost(0.1),
    ),
    (1, Router, MosquittoBridge, Quantity::Latency, AtMost(1.25)),
    (
        1,
        RouterOnAllCores,
        MosquittoBridge,
        Quantity::Latency,
        AtMost(1.25),
    ),
];

/// One figure of the router, over that of a peer.
#[derive(Serialize)]
pub struct Comparison {
    window: u16,
    contender: &'static str,
    baseline: &'static str,
    figure: &'static str,
    ratio: f64,
    #[serde(flatten)]
    target: Bound,
    /// `None` unless the settings are those of the targets.
    met: Option<bool>,
}

#[derive(Clone, Copy)]
enum Quantity {
    Rate,
    Cpu,
    Memory,
    Latency,
}

impl Quantity {
    fn name(self) -> &'static str {
        match self {
            Self::Rate => "rate",
            Self::Cpu => "CPU per message",
            Self::Memory => "memory",
            Self::Latency => "median latency",
        }
    }

    fn of(self, case: &Case) -> Option<&Figure> {
        match self {
            Self::Rate => Some(&case.messages_per_second),
            Self::Cpu => case.cpu_ns_per_message.as_ref(),
            Self::Memory => case.resident_bytes.as_ref(),
            Self::Latency => Some(&case.latency_p50_ns),
        }
    }
}

/// One comparison for each target whose peer ran.
pub fn compare<'a>(
    case: impl Fn(u16, Contender) -> Option<&'a Case>,
    judged: bool,
) -> Vec<Comparison> {
    let compare_one =
        |(window, contender, baseline, quantity, target): (_, _, _, Quantity, Bound)| {
            let median = |contender| Some(quantity.of(case(window, contender)?)?.median);
            let ratio = median(contender)? / median(baseline)?;
            Some(Comparison {
                window,
                contender: contender.name(),
                baseline: baseline.name(),
                figure: quantity.name(),
                ratio,
                target,
                met: judged.then_some(target.holds_for(ratio)),
            })
        };
    TARGETS.into_iter().filter_map(compare_one).collect()
}

impl Comparison {
    /// A row of the table of targets.
    pub fn row(&self) -> [String; 4] {
        let Self {
            window,
            contender,
            baseline,
            figure,
            ..
        } = self;
        [
            format!("{window} in flight, {contender} of {baseline}: {figure}"),
            table::percent(self.ratio),
            self.target.to_string(),
            table::verdict(self.met).to_owned(),
        ]
    }
}
