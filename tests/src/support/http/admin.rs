//! A client of the router's admin server.

use serde_json::Value;

use super::{Client, Request, Response};

/// Sends the API key with each request. A `path` is one below `/api/v1/admin/`, unless it starts with `/`.
#[derive(Clone)]
pub struct Admin {
    /// The same server, without the key.
    pub client: Client,
    /// The API key.
    pub key: String,
}

impl Admin {
    /// Signs in with a link such as `demo` prints.
    #[track_caller]
    pub fn from_link(link: &str) -> Self {
        let (port, key) = (link.trim().strip_prefix("http://127.0.0.1:"))
            .and_then(|rest| rest.split_once("/#key="))
            .unwrap_or_else(|| panic!("{link:?} is no link that signs in"));
        Self {
            client: Client::new(port.parse().expect("a port")),
            key: key.to_owned(),
        }
    }

    /// A request with the key, to be adjusted and sent through [`client`](Self::client).
    pub fn request(&self, method: &str, path: &str, body: impl Into<Vec<u8>>) -> Request {
        let base = if path.starts_with('/') {
            ""
        } else {
            "/api/v1/admin/"
        };
        Request::new(method, &format!("{base}{path}"), body).with_header("X-API-Key", &self.key)
    }

    /// A GET.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.client.send(&self.request("GET", path, ""))
    }

    /// A POST.
    #[track_caller]
    pub fn post(&self, path: &str, body: impl ToString) -> Response {
        self.client
            .send(&self.request("POST", path, body.to_string()))
    }

    /// A DELETE.
    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        self.client.send(&self.request("DELETE", path, ""))
    }

    /// The JSON of a GET, which must succeed.
    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let response = self.get(path);
        assert_eq!(response.status, 200, "GET {path}: {}", response.text());
        response.json()
    }
}
