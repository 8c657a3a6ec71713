// Line coverage of src/ and handlers/, from what record-coverage.cjs saves and the build's source maps.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { SourceMap } from 'node:module'
import { dirname, join, relative, resolve, sep } from 'node:path'
import { root } from './setup/project.js'

const dist = join(root, 'dist')
const recordings = join(root, 'coverage/recordings')

/** @typedef {Map<string, Map<number, boolean>>} Coverage By source file and line: whether it ran. */

/** Clears the last run, and returns the variables that make a process record its coverage. */
export function startCoverage() {
  rmSync(dirname(recordings), { recursive: true, force: true })
  mkdirSync(recordings, { recursive: true })
  const preload = JSON.stringify(join(root, 'scripts/record-coverage.cjs'))
  return { TEST_COVERAGE_DIR: recordings, NODE_OPTIONS: `--require ${preload}` }
}

/** Writes coverage/lcov.info, and returns the lines of a table by top folder. */
export function reportCoverage() {
  const coverage = mapToSources(readRecordings())
  rmSync(recordings, { recursive: true })
  writeFileSync(join(root, 'coverage/lcov.info'), asLcov(coverage))
  return asTable(coverage)
}

/** By path in `dist/`: the distinct records of its functions. */
function readRecordings() {
  /** @type {Map<string, Set<string>>} */
  const scripts = new Map()
  for (const name of readdirSync(recordings)) {
    // A kill may have torn the last line.
    for (const line of readFileSync(join(recordings, name), 'utf8').split('\n').slice(0, -1)) {
      const [path = '', ...functions] = line.split(' ')
      const records = scripts.get(path) ?? new Set()
      for (const record of functions) records.add(record)
      scripts.set(path, records)
    }
  }
  return scripts
}

/**
 * The lines that count are those with code in the shipped bundle. Unit tests import the compiled
 * modules instead, and what runs there is added.
 * @param {Map<string, Set<string>>} scripts
 */
function mapToSources(scripts) {
  /** @type {Coverage} */
  const coverage = new Map()
  const bundled = readdirSync(join(dist, 'server'), { recursive: true, encoding: 'utf8' }).map(
    (path) => `server/${path.replaceAll(sep, '/')}`,
  )
  for (const path of new Set([...bundled, ...scripts.keys()])) {
    if (!existsSync(join(dist, `${path}.map`))) continue
    const code = readFileSync(join(dist, path), 'utf8')
    const hasRun = charactersThatRan(code.length, scripts.get(path) ?? [])
    for (const { offset, source, line } of mappedWords(join(dist, path), code)) {
      const lines = coverage.get(source) ?? new Map()
      if (!path.startsWith('server/') && !lines.has(line)) continue
      coverage.set(source, lines.set(line, lines.get(line) || hasRun[offset] === 1))
    }
  }
  return new Map([...coverage].filter(([source]) => /^(src|handlers)\//.test(source)).sort())
}

/**
 * 1 for each character that ran in some record of the innermost function around it.
 * @param {number} length
 * @param {Iterable<string>} records
 */
export function charactersThatRan(length, records) {
  /** @type {Map<string, { start: number, ran: Uint8Array }>} */
  const functions = new Map()
  for (const record of records) {
    const numbers = record.split(',').map(Number)
    const [start = 0, end = 0] = numbers
    const ran = new Uint8Array(end - start)
    // The ranges come from the outside in, so each overrides those before it.
    for (let at = 0; at < numbers.length; at += 3) {
      const [from = 0, to = 0, count] = numbers.slice(at, at + 3)
      ran.fill(count ? 1 : 0, from - start, to - start)
    }
    const earlier = functions.get(`${start}-${end}`)?.ran
    functions.set(`${start}-${end}`, { start, ran: ran.map((it, at) => earlier?.[at] || it) })
  }
  const all = new Uint8Array(length)
  const outerFirst = [...functions.values()].sort((a, b) => b.ran.length - a.ran.length)
  for (const { start, ran } of outerFirst) all.set(ran, start)
  return all
}

/**
 * Where each word of a built file comes from. A line with only brackets has none, and so does not count.
 * @param {string} file
 * @param {string} code
 */
function* mappedWords(file, code) {
  const payload = JSON.parse(readFileSync(`${file}.map`, 'utf8'))
  const sources = payload.sources.map((/** @type {string} */ source) =>
    relative(root, resolve(dirname(file), source)).replaceAll(sep, '/'),
  )
  const map = new SourceMap({ ...payload, sources })
  let lineStart = 0
  for (const [row, text] of code.split('\n').entries()) {
    for (const { index } of text.matchAll(/\w+/g)) {
      const entry = map.findEntry(row, index)
      if ('originalLine' in entry && entry.generatedLine === row && entry.generatedColumn === index)
        yield {
          offset: lineStart + index,
          source: entry.originalSource,
          line: entry.originalLine + 1,
        }
    }
    lineStart += text.length + 1
  }
}

/** @param {Coverage} coverage */
function asLcov(coverage) {
  return [...coverage]
    .flatMap(([source, lines]) => [
      `SF:${source}\n`,
      ...[...lines].sort(([a], [b]) => a - b).map(([line, ran]) => `DA:${line},${Number(ran)}\n`),
      'end_of_record\n',
    ])
    .join('')
}

/** @param {Coverage} coverage */
function asTable(coverage) {
  const folders = new Set([...coverage.keys()].map(topFolder))
  /** @type {(name: string, isCounted: (source: string) => boolean) => string} */
  const row = (name, isCounted) => {
    const lines = [...coverage].flatMap(([source, it]) =>
      isCounted(source) ? [...it.values()] : [],
    )
    const ran = lines.filter(Boolean).length
    const percent = ((100 * ran) / lines.length).toFixed(1)
    return `${name.padEnd(14)} ${percent.padStart(5)}%  ${ran} of ${lines.length}`
  }
  return [
    'Lines that ran, by folder. coverage/lcov.info has each file.',
    ...[...folders].map((folder) => row(folder, (source) => topFolder(source) === folder)),
    row('total', () => true),
  ]
}

/** @param {string} source */
function topFolder(source) {
  return /^(src\/[^/]+|src|handlers)(?=\/)/.exec(source)?.[0] ?? source
}
