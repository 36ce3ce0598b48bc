//! The same table of regions, written in each routing language.
//!
//! Rule N sends the region `region-N` to a binding of its own, whose address is that name. So no
//! wrong rule can give a right answer, and the bindings take as much cache as in a real table.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use shardbridge_core::compile;
use shardbridge_core::ports::Transport;
use shardbridge_core::routing::Route;
use shardbridge_core::routing::extension::Extensions;

use super::messages::Region;
use super::unplugged::Unplugged;

/// A way to choose a binding by region.
pub struct Language {
    /// Its name in reports.
    pub name: &'static str,
    /// Whether the region is read from the payload, and not from a header.
    pub reads_payload: bool,
    /// The resolver, up to its first rule.
    opening: &'static str,
    /// One rule, in which `REGION` stands for the region and its binding.
    rule: &'static str,
    /// A rule after the others, which no message reaches.
    closing: Option<&'static str>,
}

const MATCH_HEADER: Language = Language {
    name: "match-header",
    reads_payload: false,
    opening: "type: rules\n      rules:",
    rule: "- {binding_id: REGION, match: [{field: header.region, operator: eq, value: REGION}]}",
    closing: None,
};

/// The only language that parses the payload.
pub const MATCH_PATH: Language = Language {
    name: "match-path",
    reads_payload: true,
    rule: "- {binding_id: REGION, match: [{field: $.metadata.region, operator: eq, value: REGION}]}",
    ..MATCH_HEADER
};

/// Has a `$.` path, and must not pay for it.
pub const UNREACHED_PATH: Language = Language {
    name: "unreached-path",
    closing: Some(
        "- {binding_id: region-00000, match: [{field: $.priority, operator: eq, value: high}]}",
    ),
    ..MATCH_HEADER
};

/// Three comparisons, as conditions.
pub const MATCH_THREE: Language = Language {
    name: "match",
    rule: "- {binding_id: REGION, match: [{field: header.event_type, operator: eq, value: temperature}, \
        {field: $.count2, operator: gte, value: 0}, {field: $.metadata.region, operator: in, value: [elsewhere, REGION]}]}",
    ..MATCH_PATH
};

/// The same, as an expression.
pub const WHEN_THREE: Language = Language {
    name: "when",
    rule: r#"- {binding_id: REGION, when: "headers.event_type == 'temperature' && payload.count2 >= 0
            && (payload.metadata.region == 'elsewhere' || payload.metadata.region == 'REGION')"}"#,
    ..MATCH_PATH
};

/// A route of one binding, behind a transform with these mappings.
pub fn transforming(mappings: &str) -> Result<Arc<Route>> {
    let yaml = format!(
        "receivers: [{{id: in, transport: unplugged}}]
senders: [{{id: out, transport: unplugged}}]
bindings: [{{id: b, sender_id: out, address: {}}}]
processors: [{{id: p, type: transform, mappings: {mappings}}}]
routes: [{{id: r, receiver_id: in, processors: [p], bindings: [b]}}]",
        Region::of_rule(0)
    );
    load_route("transform.yaml", &yaml)
}

/// Every language, in the order of the report.
pub const LANGUAGES: [&Language; 6] = [
    &MATCH_HEADER,
    &MATCH_PATH,
    &Language {
        name: "headers",
        rule: "- {binding_id: REGION, headers: {x-match: all, region: REGION}}",
        ..MATCH_HEADER
    },
    &Language {
        name: "selector",
        rule: r#"- {binding_id: REGION, selector: "region = 'REGION'"}"#,
        ..MATCH_HEADER
    },
    &Language {
        name: "header-map",
        opening: "type: header_map\n      header_key: region\n      header_map:",
        rule: "REGION: REGION",
        ..MATCH_HEADER
    },
    &UNREACHED_PATH,
];

impl Language {
    /// Loads a route of `rule_count` rules, as the router does. A warning is an error here, as it
    /// means that the rules are not those that the report describes.
    pub fn compile(&self, rule_count: u32) -> Result<Arc<Route>> {
        let file = format!("{}-{rule_count}.yaml", self.name);
        load_route(&file, &self.config(rule_count))
    }

    fn config(&self, rule_count: u32) -> String {
        let regions: Vec<String> = (0..rule_count)
            .map(|rule| Region::of_rule(rule).to_string())
            .collect();
        let for_each_region = |line: &str| -> String {
            let lines = regions.iter().map(|region| line.replace("REGION", region));
            lines.collect()
        };
        format!(
            "\
receivers: [{{id: in, transport: unplugged}}]
senders: [{{id: out, transport: unplugged}}]
bindings:
{bindings}
routes:
  - id: by-region
    receiver_id: in
    bindings: [{ids}]
    resolver:
      {opening}
{rules}        {closing}
",
            bindings = for_each_region("  - {id: REGION, sender_id: out, address: REGION}\n"),
            ids = regions.join(", "),
            opening = self.opening,
            rules = for_each_region(&format!("        {}\n", self.rule)),
            closing = self.closing.unwrap_or_default(),
        )
    }
}

/// The last route of a config on the transport `unplugged`, which must draw no warning.
pub(super) fn load_route(file: &str, yaml: &str) -> Result<Arc<Route>> {
    let extensions = Extensions::with_transports([Arc::new(Unplugged) as Arc<dyn Transport>]);
    let loaded = compile::load(Path::new(file), yaml.as_bytes(), &extensions, &|_| None);
    if let Some(diagnostic) = loaded.diagnostics.first() {
        bail!("the generated config does not load cleanly: {diagnostic}");
    }
    let route = loaded.plan.and_then(|mut plan| plan.routes.pop());
    route.with_context(|| format!("{file} has no route"))
}
