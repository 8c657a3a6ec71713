// Reads a spec's `dag`, and checks that it has one start and no cycle.
import { ServeError } from '../../base/core/errors.js'
import type { YamlValue } from '../../base/formats/yaml-value.js'
import { listed, problemAt, requireName } from './spec-errors.js'

export interface Vertex {
  readonly name: string
  /** Where `dag` first mentions it. */
  readonly origin: string
  readonly parents: Vertex[]
  /** Each with where that edge is written. */
  readonly children: Map<Vertex, string>
}

const maxNodes = 1000
const maxEdges = 10_000
const notOneStart = 'DAG should have only one start node'

export const namesOf = (vertices: Iterable<Vertex>): string[] =>
  Array.from(vertices, ({ name }) => name)

/** In `vertices`, parents come before their children. `written` keeps the file's order. */
export function readDag(section: YamlValue, entries: readonly [string, YamlValue][]) {
  const vertices = new Map<string, Vertex>()
  function mention(name: string, origin: string): Vertex {
    const known = vertices.get(name)
    if (known !== undefined) return known
    if (vertices.size === maxNodes) throw tooMany(origin, `${maxNodes} nodes`)
    const vertex = { name: requireName(name, origin), origin, parents: [], children: new Map() }
    vertices.set(name, vertex)
    return vertex
  }

  let edges = 0
  const written = entries.map(([key, value]) => {
    const parent = mention(key, value.origin)
    for (const { text, origin } of childrenOf(key, value)) {
      if (++edges > maxEdges) throw tooMany(origin, `${maxEdges} edges`)
      connect(parent, mention(text, origin), origin)
    }
    return [parent.name, namesOf(parent.children.keys())] as const
  })
  if (written.length === 0)
    throw section.error('is empty', 'Indent "first: [second]" lines under it.')
  return { vertices: sortFromStart([...vertices.values()]), written }
}

function childrenOf(key: string, value: YamlValue): YamlValue[] {
  if (value.kind === 'blank') return []
  const fix = `Write it as "${key}: [first, second]", and give each child's children their own line.`
  if (value.kind === 'map' || value.text.includes(',')) throw value.mustBe('a list of nodes', fix)
  const children = value.items() ?? [value]
  for (const child of children) if (child.kind !== 'scalar') throw child.mustBe('a name', fix)
  return children
}

function connect(parent: Vertex, child: Vertex, origin: string): void {
  if (child === parent) {
    throw invalid('Self loop exception', origin, `${parent.name} lists itself. Remove that edge.`)
  }
  if (parent.children.has(child)) {
    throw invalid('loop exception', origin, `${parent.name} lists ${child.name} twice. Keep one.`)
  }
  parent.children.set(child, origin)
  child.parents.push(parent)
}

function sortFromStart(vertices: readonly Vertex[]): Vertex[] {
  const sorted = vertices.filter(({ parents }) => parents.length === 0)
  const [, secondStart] = sorted
  if (secondStart !== undefined) {
    throw invalid(
      notOneStart,
      secondStart.origin,
      `${listed(namesOf(sorted))} have no parent. Check their spelling, or put one node before them.`,
    )
  }
  const parentsLeft = new Map(vertices.map((vertex) => [vertex, vertex.parents.length]))
  for (const vertex of sorted) {
    parentsLeft.delete(vertex)
    for (const child of vertex.children.keys()) {
      const left = (parentsLeft.get(child) ?? 0) - 1
      parentsLeft.set(child, left)
      if (left === 0) sorted.push(child)
    }
  }
  const [stuck] = parentsLeft.keys()
  if (stuck === undefined) return sorted
  // TorchServe reports a cycle through the start node as the lack of one.
  const message = sorted.length === 0 ? notOneStart : 'Not a valid DAG'
  throw cycleAbove(stuck, new Set(parentsLeft.keys()), message)
}

/** Each unsorted node has an unsorted parent, so a walk up through them reaches a cycle. */
function cycleAbove(stuck: Vertex, unsorted: ReadonlySet<Vertex>, message: string): ServeError {
  const parentOf = (child: Vertex): Vertex => child.parents.find((it) => unsorted.has(it)) ?? child
  const walked = new Set<Vertex>()
  let first = stuck
  for (; !walked.has(first); first = parentOf(first)) walked.add(first)
  const upwards = [...walked]
  const cycle = [first, ...upwards.slice(upwards.indexOf(first)).reverse()]
  return invalid(
    message,
    parentOf(first).children.get(first) ?? first.origin,
    `${listed(namesOf(cycle), ' -> ')} is a cycle. Remove one of its edges.`,
  )
}

function tooMany(origin: string, limit: string): ServeError {
  return problemAt(origin, `dag has more than ${limit}, the limit`, 'Split the workflow.')
}

function invalid(message: string, origin: string, detail: string): ServeError {
  return new ServeError('INVALID_DAG', message, `${origin}: in dag, ${detail}`)
}
