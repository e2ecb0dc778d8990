//! Records the README's picture: runs the demo in a terminal, and saves some of its screens as an
//! animated SVG.

use std::{
    fmt::Write as _,
    io::{Read, Write},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use color_eyre::eyre::{Result, ensure, eyre};
use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use vt100::{Cell, Color, Parser, Screen};

const SIZE: (u16, u16) = (26, 100);
const CELL: (u16, u16) = (9, 19);
const SECONDS_EACH: usize = 4;
const BACKGROUND: &str = "#15171c";
const COLOURS: [&str; 8] =
    ["#7b8290", "#f07178", "#7ed491", "#e8c66a", "#72a7f5", "#cf9cf0", "#63cfd8", "#dde1e8"];

/// Each step has the text to wait for, whether to save that screen, and the keys to press next.
const SCRIPT: [(&str, bool, &str); 11] = [
    ("Press n to review", false, "m"),
    ("CONFIRM", false, "n"),
    ("y start", false, "y"),
    ("Press n to replace", false, "n"),
    ("y go ahead", true, "y"),
    ("ContainerCreating, 4", true, "\t\rjjjj"),
    ("✓ moved", true, "q\x1b"),
    ("Press n to replace", false, "m"),
    ("y switch", false, "y"),
    ("3/6 replaced", false, ""),
    ("Waiting for the post-drain delay", true, "\x03"),
];

fn main() -> Result<()> {
    let size = PtySize { rows: SIZE.0, cols: SIZE.1, ..PtySize::default() };
    let pty = native_pty_system().openpty(size).map_err(|error| eyre!(error))?;
    let mut demo = CommandBuilder::new(env!("CARGO"));
    demo.args(["-q", "demo", "--speed=20", "--theme=dark"]);
    demo.cwd(env!("CARGO_MANIFEST_DIR"));
    demo.env_remove("NO_COLOR");
    demo.env("LC_ALL", "C.UTF-8");
    let mut child = pty.slave.spawn_command(demo).map_err(|error| eyre!(error))?;
    let mut output = pty.master.try_clone_reader().map_err(|error| eyre!(error))?;
    let mut keyboard = pty.master.take_writer().map_err(|error| eyre!(error))?;
    let parser = Arc::new(Mutex::new(Parser::new(SIZE.0.try_into()?, SIZE.1.try_into()?, 0)));
    let shared = parser.clone();
    thread::spawn(move || {
        let mut bytes = [0; 1 << 16];
        while let (Ok(length @ 1..), Ok(mut parser)) = (output.read(&mut bytes), shared.lock()) {
            parser.process(&bytes[..length]);
        }
    });
    let screen = || {
        parser.lock().map(|parser| parser.screen().clone()).map_err(|_| eyre!("the reader failed"))
    };

    let (mut frames, began) = (Vec::new(), Instant::now());
    for (words, keep, keys) in SCRIPT {
        while !screen()?.contents().contains(words) {
            ensure!(began.elapsed().as_secs() < 900, "no `{words}` on:\n{}", screen()?.contents());
            thread::sleep(Duration::from_millis(10));
        }
        thread::sleep(Duration::from_millis(30));
        frames.extend(keep.then(screen).transpose()?);
        keyboard.write_all(keys.as_bytes())?;
    }
    child.wait()?;
    // Put the most informative screen first, because a viewer without animation shows only that
    // one.
    frames.rotate_right(1);
    Ok(std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/demo.svg"), svg(&frames)?)?)
}

fn svg(frames: &[Screen]) -> Result<String> {
    let (width, height) = ((SIZE.1 + 2) * CELL.0, (SIZE.0 + 1) * CELL.1);
    let (share, seconds) = (100 / frames.len(), frames.len() * SECONDS_EACH);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-size="15" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace">
<style>@keyframes turn {{ 0% {{ opacity: 1 }} {share}%, 100% {{ opacity: 0 }} }} g {{ animation: turn {seconds}s step-end infinite }} g + g {{ opacity: 0 }} text {{ white-space: pre }}</style>
<rect width="100%" height="100%" rx="8" fill="{BACKGROUND}"/>
"#
    );
    for (index, frame) in frames.iter().enumerate() {
        writeln!(svg, r#"<g style="animation-delay: {}s">"#, index * SECONDS_EACH)?;
        for row in 0..SIZE.0 {
            let cells: Vec<_> =
                (0..SIZE.1).filter_map(|column| Some((column, frame.cell(row, column)?))).collect();
            for run in cells.chunk_by(|(_, a), (_, b)| style(a) == style(b)) {
                draw(&mut svg, row, run)?;
            }
        }
        svg.push_str("</g>\n");
    }
    Ok(svg + "</svg>\n")
}

/// Returns the cell's colour, and whether it is bold, reversed and blank.
fn style(cell: &Cell) -> (&'static str, bool, bool, bool) {
    let colour = match cell.fgcolor() {
        Color::Idx(index) => COLOURS[usize::from(index % 8)],
        _ => COLOURS[if cell.dim() { 0 } else { 7 }],
    };
    (colour, cell.bold(), cell.inverse(), cell.contents().trim().is_empty())
}

fn draw(svg: &mut String, row: u16, run: &[(u16, &Cell)]) -> Result<()> {
    let (mut colour, is_bold, is_reversed, is_blank) = style(run[0].1);
    let (x, y, width) =
        ((run[0].0 + 1) * CELL.0, row * CELL.1 + CELL.1 / 2, run.len() * usize::from(CELL.0));
    if is_reversed {
        writeln!(
            svg,
            r#"<rect x="{x}" y="{y}" width="{width}" height="{}" fill="{colour}" shape-rendering="crispEdges"/>"#,
            CELL.1
        )?;
        colour = BACKGROUND;
    }
    let text = run
        .iter()
        .map(|(_, cell)| cell.contents())
        .collect::<String>()
        .replace('&', "&amp;")
        .replace('<', "&lt;");
    let weight = if is_bold { r#" font-weight="bold""# } else { "" };
    if !is_blank {
        writeln!(
            svg,
            r#"<text x="{x}" y="{}" textLength="{width}" fill="{colour}"{weight}>{text}</text>"#,
            y + 14
        )?;
    }
    Ok(())
}
