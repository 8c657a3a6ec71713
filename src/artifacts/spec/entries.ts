import { visit } from 'yaml'
import { ServeError } from '../../base/core/errors.js'
import { didYouMean, redactUrlsIn } from '../../base/formats/messages.js'
import { parseYaml } from '../../base/formats/yaml.js'
import { type Entry, YamlValue } from '../../base/formats/yaml-value.js'

/** The keys of one node, or of the defaults. */
export type Keys = ReadonlyMap<string, Entry>

const longestName = 200
const plainTags = /^tag:yaml\.org,2002:(str|int|float|bool|null|map|seq)$/

export async function parsePlainYaml(source: string, fileName: string): Promise<YamlValue> {
  const file = await parseYaml(source, fileName, notYaml, problemAt)
  visit(file.tree, {
    Value(_, { tag, range }) {
      if (tag === undefined || plainTags.test(tag)) return
      throw problemAt(
        file.at(range?.[0] ?? 0),
        `${file.tree.directives.tagString(tag)} is a YAML tag, and a spec is plain data`,
        'Remove it. To negate a condition, write "when: not PATH".',
      )
    },
  })
  return new YamlValue(file)
}

/** A mistake in a workflow's files. `origin` is `FILE:LINE`. */
export function problemAt(origin: string, cause: string, fix: string): ServeError {
  return new ServeError(
    'INVALID_WORKFLOW',
    `${origin}: ${redactUrlsIn(cause)}`,
    redactUrlsIn(fix.trim()),
  )
}

/** What is not YAML, under TorchServe's message for it. */
export function notYaml(origin: string, fault: string): ServeError {
  return new ServeError('INVALID_WORKFLOW', 'Failed to parse yaml.', `${origin}: ${fault}`)
}

const mostListed = 12

/** Names for a message, without the middle of a long list. */
export function listed(names: readonly string[], separator = ', '): string {
  const isShort = names.length <= mostListed
  const shown = isShort ? names : [...names.slice(0, mostListed - 2), '...', ...names.slice(-1)]
  return shown.join(separator)
}

export function wrongValue(entry: Entry, expected: string, fix: string): ServeError {
  const { key, origin, value } = entry
  return problemAt(origin, `${key} must be ${expected}, not ${value.shown}`, fix)
}

/** The entries of a map. A blank value counts as an empty one. */
export function readMap(entry: Entry | undefined, example: string): Entry[] {
  if (entry === undefined || entry.value.kind === 'blank') return []
  if (entry.value.kind === 'map') return entry.value.entries()
  throw wrongValue(entry, 'a map', `Indent lines such as "${example}" under it.`)
}

export function readText(entry: Entry, example: string): string {
  const text = entry.value.text.trim()
  if (entry.value.kind === 'scalar' && text !== '') return text
  throw wrongValue(entry, 'text', `Write it as in "${entry.key}: ${example}".`)
}

export function requireKnownKeys(
  entries: readonly Entry[],
  known: readonly string[],
  owner: string,
): Map<string, Entry> {
  for (const { key, origin } of entries) {
    if (known.includes(key)) continue
    const fix = didYouMean(key, known) || `Use one of ${known.join(', ')}.`
    throw problemAt(origin, `${key} is not a key of ${owner}`, fix)
  }
  return new Map(entries.map((entry) => [entry.key, entry]))
}

/** A node's name becomes part of a model's name, and so of a URL. */
export function requireName(name: string, origin: string): string {
  if (name.length <= longestName && /^[^\p{Cc}/\\]+$/u.test(name)) return name
  throw problemAt(
    origin,
    `${JSON.stringify(name.slice(0, longestName))} is not a valid name`,
    `A name has 1 to ${longestName} characters, with no slash and no control character.`,
  )
}
