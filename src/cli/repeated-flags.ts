// Parsers for flags that may be given more than once.

export function collect(value: string, earlier: readonly string[] = []): string[] {
  return [...earlier, value]
}

/** Each value is a list with commas between. */
export function addToList(list: string, earlier: readonly string[] = []): string[] {
  return [...earlier, ...list.split(',').map((item) => item.trim())].filter(Boolean)
}
