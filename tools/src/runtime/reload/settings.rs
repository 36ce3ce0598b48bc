//! The settings that only a restart can change.

use shardbridge_core::ports::settings::Settings;

/// The keys whose values differ.
pub(super) fn changed(old: &Settings, new: &Settings) -> Vec<&'static str> {
    // Taken apart, so that a new setting cannot be forgotten here.
    let Settings {
        id,
        instance_id,
        data_dir,
        shards,
        memory_budget_bytes,
        shutdown_timeout,
        log_level,
        log_format,
        record_latency,
        limits,
        outbox,
        dlq,
        dlq_bytes_max,
        lease,
        managed_subscriptions,
        http,
        telemetry,
    } = new;
    let keys = [
        ("`bridge.id`", old.id != *id),
        ("`bridge.instance_id`", old.instance_id != *instance_id),
        ("`bridge.data_dir`", old.data_dir != *data_dir),
        ("`bridge.shards`", old.shards != *shards),
        (
            "`bridge.memory_budget`",
            old.memory_budget_bytes != *memory_budget_bytes,
        ),
        (
            "`bridge.shutdown_timeout`",
            old.shutdown_timeout != *shutdown_timeout,
        ),
        ("`bridge.log_level`", old.log_level != *log_level),
        ("`bridge.log_format`", old.log_format != *log_format),
        (
            "`bridge.record_latency`",
            old.record_latency != *record_latency,
        ),
        ("`bridge.limits`", old.limits != *limits),
        ("`stores.outbox`", old.outbox != *outbox),
        (
            "`stores.dlq`",
            old.dlq != *dlq || old.dlq_bytes_max != *dlq_bytes_max,
        ),
        ("`stores.lease`", old.lease != *lease),
        (
            "`stores.managed_subscriptions`",
            old.managed_subscriptions != *managed_subscriptions,
        ),
        ("`telemetry`", old.telemetry != *telemetry),
        ("`http`", with_keys_of(old, new).http != *http),
    ];
    keys.into_iter()
        .filter_map(|(key, differs)| differs.then_some(key))
        .collect()
}

/// `running` with the API keys of `new`, which the admin server looks up for each request.
pub(super) fn with_keys_of(running: &Settings, new: &Settings) -> Settings {
    let mut settings = running.clone();
    settings
        .http
        .monitor_api_key
        .clone_from(&new.http.monitor_api_key);
    // Whether there is a generated key is settled at the start.
    if let (Some(key), Some(next)) = (&mut settings.http.admin_api_key, &new.http.admin_api_key) {
        key.clone_from(next);
    }
    settings
}
