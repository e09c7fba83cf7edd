"""Prints figures as a Markdown table."""


def print_table(title, headings, rows):
    def cell(value):
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return str(value)

    print(f"\n{title}\n")
    for row in [headings, ["---"] * len(headings), *rows]:
        print("| " + " | ".join(map(cell, row)) + " |", flush=True)
