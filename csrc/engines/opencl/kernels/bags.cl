// Each row of the result sums a list of the source's rows, in the list's order. That is an
// embedding bag, and with the lists turned round it is the gradient of a table, without atomics.

kernel void sum_bags(Target result, Source source, Source weights, global const int* starts,
                     global const struct Entry* entries, struct Bags b) {
  const int bag = get_global_id(1);
  if (bag >= b.bags) return;
  const int first = get_global_id(0) * b.span;
  for (int column = first; column < min(first + b.span, b.columns); column += LANES) {
    const int count = min(LANES, b.columns - column);
    Vector total = ZERO;
    for (int i = starts[bag]; i < starts[bag + 1]; ++i) {
      const struct Entry entry = entries[i];
      float factor = entry.factor;
      if (b.has_weights) {
        factor *=
            number_at(weights, b.weights.type, b.weights.offset + entry.slot * b.weights.per_row);
      }
      const int at = b.source.offset + entry.row * b.source.per_row + column * b.source.per_column;
      total += factor * load(source, b.source.type, at, b.source.per_column, count);
    }
    const int members = starts[bag + 1] - starts[bag];
    if (b.averages && members > 0) total = quotient(total, (Vector)((float)members));
    store(result, b.result.type,
          b.result.offset + bag * b.result.per_row + column * b.result.per_column,
          b.result.per_column, count, total);
  }
}
