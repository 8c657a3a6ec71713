const token = /"[^"\\]*(?:\\.[^"\\]*)*"(\s*:)?|[{}[\],]/g

interface Level {
  /** The text of each value so far, by its key. A list has none. */
  readonly values: Map<string, string>
  key?: string | undefined
  start: number
}

/** A key that one object of valid JSON gives twice, with two values. `JSON.parse` drops the first. */
export function repeatedKeyIn(json: string): string | undefined {
  const levels: Level[] = []
  for (const { 0: text, 1: colon, index } of json.matchAll(token)) {
    const level = levels.at(-1)
    if (text === '{' || text === '[') levels.push({ values: new Map(), start: index })
    else if (level !== undefined && colon !== undefined) {
      level.key = JSON.parse(text.slice(0, -colon.length))
      level.start = index + text.length
    } else if (text[0] !== '"') {
      if (level?.key !== undefined) {
        const value = json.slice(level.start, index).trim()
        if ((level.values.get(level.key) ?? value) !== value) return level.key
        level.values.set(level.key, value)
      }
      if (text !== ',') levels.pop()
    }
  }
  return undefined
}
