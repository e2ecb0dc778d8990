//! Parsing the `-json` output of Terraform's `plan` and `apply` commands into progress reports.

use serde_json::Value;

use crate::cloud::json::JsonFields;

#[derive(Debug, PartialEq)]
pub enum Report {
    Began { address: String, action: String },
    Progressed { address: String, news: String },
    Ended { address: String, news: String, changed: bool },
    Said(String),
}

#[derive(Default)]
pub struct Stream {
    /// How many bytes have been read.
    position: usize,
    is_too_new: bool,
    pub errors: Vec<String>,
}

impl Stream {
    pub fn is_understood(&self) -> bool {
        !self.is_too_new
    }

    /// Returns the reports for the new complete lines. `output` is everything printed so far.
    pub fn read(&mut self, output: &[u8]) -> Vec<Report> {
        let lines = output[self.position..].split_inclusive(|byte| *byte == b'\n');
        let whole = lines.filter(|line| line.ends_with(b"\n"));
        whole
            .filter_map(|line| {
                self.position += line.len();
                self.parse_line(&serde_json::from_slice(line).ok()?)
            })
            .collect()
    }

    fn parse_line(&mut self, line: &Value) -> Option<Report> {
        let address = line.text("/hook/resource/addr").unwrap_or_default().to_owned();
        let action = line.text("/hook/action").unwrap_or("change");
        let seconds = line["hook"]["elapsed_seconds"].as_f64().unwrap_or_default();
        Some(match line.text("/type")? {
            "apply_start" => Report::Began { address, action: format!("{action} begins") },
            "apply_progress" => {
                Report::Progressed { address, news: format!("{action}, {seconds}s so far") }
            }
            "apply_complete" => Report::Ended {
                address,
                news: format!("{action} done in {seconds}s"),
                changed: action != "delete",
            },
            "apply_errored" => {
                Report::Ended { address, news: format!("{action} failed"), changed: false }
            }
            "diagnostic" => {
                let parts = ["/diagnostic/address", "/diagnostic/summary", "/diagnostic/detail"]
                    .map(|part| line.text(part));
                let mut text = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
                if let Some(file) = line.text("/diagnostic/range/filename") {
                    text =
                        format!("{file}:{}: {text}", line["diagnostic"]["range"]["start"]["line"]);
                }
                if line["diagnostic"]["severity"] != "error" {
                    return Some(Report::Said(format!("warning: {text}")));
                }
                self.errors.push(text);
                return None;
            }
            "version" => {
                let version = line
                    .text("/ui")
                    .filter(|version| !matches!(version.split('.').next(), Some("0" | "1")))?;
                self.is_too_new = true;
                self.errors
                    .push(format!("the program's output is in format {version}, which this rollcage cannot read; use a newer rollcage"));
                return None;
            }
            // Skip these lines. They either repeat the saved Terraform plan, or hold values and
            // provisioner output that may be secret.
            "planned_change" | "resource_drift" | "change_summary" | "outputs" | "log" => {
                return None;
            }
            other if other.starts_with("refresh_") || other.starts_with("provision_") => {
                return None;
            }
            _ => Report::Said(line.text("/@message")?.to_owned()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_read_once_it_is_whole_and_a_newer_format_is_refused() {
        let text = b"{\"type\":\"novel\",\"@message\":\"hello\"}\nplain\n{\"type\":\"version\",\"ui\":\"2.0\"}\n";
        let mut stream = Stream::default();
        assert_eq!(stream.read(&text[..10]), []);
        assert_eq!(stream.read(&text[..50]), [Report::Said("hello".to_owned())]);
        assert!(stream.is_understood());
        assert_eq!(stream.read(text), []);
        assert!(!stream.is_understood());
    }
}
