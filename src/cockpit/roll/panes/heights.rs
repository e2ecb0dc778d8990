//! Shares the height of the screen among the rows of panes, by what their content needs.

/// The heights that a row of panes can have, including its border.
#[derive(Clone, Copy)]
pub struct Need {
    /// With less than this, the row is left out.
    pub least: u16,
    pub wanted: u16,
    /// How many lines it gets each time that the others get one.
    pub weight: u16,
}

/// Earlier rows are left out last. The row `filler` gets the lines that none wants.
pub fn share<const N: usize>(
    mut room: u16,
    needs: [Need; N],
    filler: impl Fn(&[u16; N]) -> usize,
) -> [u16; N] {
    let mut heights = needs.map(|need| {
        let least = Some(need.least.min(need.wanted)).filter(|least| *least <= room).unwrap_or(0);
        room -= least;
        least
    });
    while let before @ 1.. = room {
        for (height, need) in heights.iter_mut().zip(needs).filter(|(height, _)| **height > 0) {
            let more = need.weight.min(need.wanted - *height).min(room);
            (*height, room) = (*height + more, room - more);
        }
        if room == before {
            break;
        }
    }
    heights[filler(&heights)] += room;
    heights
}
