//! The ratios that have a goal, as an SVG bar chart on a logarithmic scale.

use std::fmt::Write;

use crate::report::significant;

const LABELS_WIDTH: f64 = 430.0;
const DECADE_WIDTH: f64 = 160.0;
const ROW_HEIGHT: usize = 26;
const TOP: usize = 50;

pub struct Bar {
    pub name: String,
    pub ratio: f64,
    pub goal: f64,
}

pub fn draw(bars: &[Bar]) -> String {
    // Bars start at 1×, so a ratio below 1 extends to the left.
    let lowest = bars.iter().map(|bar| bar.ratio).fold(1.0, f64::min);
    let x = |ratio: f64| LABELS_WIDTH + (ratio / lowest).log10() * DECADE_WIDTH;
    let widest = bars.iter().map(|bar| bar.ratio.max(bar.goal)).fold(1.0, f64::max);
    let (width, bottom) = (x(widest) + 60.0, TOP + bars.len() * ROW_HEIGHT);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:.0} {height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="10" y="24" font-size="15" font-weight="bold">Times faster than the faster of Redis and Valkey. The black mark is the goal.</text>
"##,
        height = bottom + 30
    );
    for tick in [1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0].into_iter().filter(|&tick| tick <= widest) {
        let (x, label_y) = (x(tick), bottom + 18);
        writeln!(svg, r##"<path d="M{x:.0} {TOP}V{bottom}" stroke="#ddd"/>"##).unwrap();
        writeln!(svg, r##"<text x="{x:.0}" y="{label_y}" text-anchor="middle" fill="#666">{tick}×</text>"##)
            .unwrap();
    }
    for (index, Bar { name, ratio, goal }) in bars.iter().enumerate() {
        let (y, colour) = (TOP + index * ROW_HEIGHT, if ratio < goal { "#d9822b" } else { "#2b7bba" });
        let (text_y, label_x) = (y + 14, LABELS_WIDTH - 10.0);
        let (left, length) = (x(ratio.min(1.0)), (x(*ratio) - x(1.0)).abs());
        let (goal_x, value_x, value) = (x(*goal), x(ratio.max(*goal)) + 6.0, significant(*ratio));
        writeln!(svg, r#"<text x="{label_x}" y="{text_y}" text-anchor="end">{name}</text>"#).unwrap();
        writeln!(svg, r#"<rect x="{left:.0}" y="{y}" width="{length:.0}" height="18" fill="{colour}"/>"#)
            .unwrap();
        writeln!(svg, r##"<path d="M{goal_x:.0} {y}v18" stroke="#000" stroke-width="2"/>"##).unwrap();
        writeln!(svg, r#"<text x="{value_x:.0}" y="{text_y}">{value}×</text>"#).unwrap();
    }
    svg + "</svg>\n"
}
