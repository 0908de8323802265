//! Turns faults into messages that quote the spec.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

/// Bytes of the spec.
pub(super) type Span = Range<usize>;

/// The most faults that an error shows.
pub(super) const SHOWN: usize = 50;

/// A longer line is pointed at but not quoted.
const QUOTED_LINE_BYTES: usize = 1000;

#[derive(Debug)]
pub(super) struct Fault {
    pub span: Span,
    pub message: String,
    /// The kernel that a rule refused, since the span may lie in `[defaults]`.
    pub kernel: Option<String>,
}

impl Fault {
    pub fn new(span: Span, message: impl fmt::Display) -> Self {
        Self { span, message: message.to_string(), kernel: None }
    }
}

/// A user's word in backquotes, escaped and cut short.
pub(super) fn quoted(word: &str) -> String {
    let mut letters = word.chars();
    let start: String = letters.by_ref().take(60).collect();
    format!("`{}{}`", start.escape_debug(), if letters.next().is_some() { "…" } else { "" })
}

/// Everything that is wrong with a spec.
///
/// It prints each fault as a paragraph that starts with `error:` and gives `file:line:column`.
#[derive(Clone)]
pub struct SpecError {
    paragraphs: Vec<String>,
}

impl SpecError {
    pub(super) fn unreadable(path: &Path, cause: impl fmt::Display) -> Self {
        let title = Level::ERROR.primary_title(format!("cannot read {}: {cause}", path.display()));
        Self { paragraphs: vec![Renderer::plain().render(&[Group::with_title(title)])] }
    }

    /// The sentence of each fault, without its place.
    pub fn messages(&self) -> impl Iterator<Item = &str> {
        let titles = self.paragraphs.iter().filter_map(|paragraph| paragraph.lines().next());
        titles.map(|title| title.trim_start_matches("error: "))
    }

    /// Reports the faults of both.
    pub fn and(mut self, other: Self) -> Self {
        self.paragraphs.extend(other.paragraphs);
        self
    }
}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, hidden) = self.paragraphs.split_at(self.paragraphs.len().min(SHOWN));
        f.write_str(&shown.join("\n\n"))?;
        if !hidden.is_empty() {
            write!(f, "\n\nerror: there are more faults than these {SHOWN}")?;
        }
        Ok(())
    }
}

/// `main` and `unwrap` print an error in this form, so it is the readable one too.
impl fmt::Debug for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SpecError {}

/// A spec's text, indexed by line.
#[derive(Clone, Debug)]
pub(super) struct SourceText {
    path: String,
    text: Arc<str>,
    line_starts: Arc<[usize]>,
}

impl SourceText {
    pub fn new(text: &str, path: &Path) -> Self {
        let later_lines = text.match_indices('\n').map(|(newline, _)| newline + 1);
        Self {
            path: path.display().to_string(),
            text: text.into(),
            line_starts: [0].into_iter().chain(later_lines).collect(),
        }
    }

    pub fn error(&self, mut faults: Vec<Fault>) -> SpecError {
        faults.sort_by_key(|fault| fault.span.start);
        let paragraphs = faults.iter().take(SHOWN + 1).map(|fault| self.paragraph(fault));
        SpecError { paragraphs: paragraphs.collect() }
    }

    pub fn syntax_error(&self, cause: &toml::de::Error) -> SpecError {
        let span = cause.span().unwrap_or_default();
        let word = self.text.get(span.clone()).filter(|word| !word.is_empty());
        let at = word.map(|word| format!(" at {}", quoted(word))).unwrap_or_default();
        self.error(vec![Fault::new(span, format_args!("invalid TOML{at}: {}", cause.message()))])
    }

    fn paragraph(&self, fault: &Fault) -> String {
        let number = self.line_starts.partition_point(|&start| start <= fault.span.start);
        let line_start = self.line_starts[number - 1];
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        let [start, end] = [fault.span.start, fault.span.end].map(|offset| {
            let offset = (offset - line_start).min(line.len());
            (0..=offset).rfind(|&offset| line.is_char_boundary(offset)).unwrap_or(0)
        });

        let title = Level::ERROR.primary_title(&fault.message);
        let group = if line.is_empty() || line.len() > QUOTED_LINE_BYTES {
            let column = line[..start].chars().count() + 1;
            title.element(Origin::path(&self.path).line(number).char_column(column))
        } else {
            let label = fault.kernel.as_ref().map(|name| format!("in kernel `{name}`"));
            let mark = AnnotationKind::Primary.span(start..end).label(label);
            title
                .element(Snippet::source(line).path(&self.path).line_start(number).annotation(mark))
        };
        Renderer::plain().render(&[group])
    }
}
