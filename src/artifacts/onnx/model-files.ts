// Which files make up an ONNX model: its graph, its external data and a generator's other graphs.
import { existsSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { sum } from '../../base/core/collections.js'
import { ServeError } from '../../base/core/errors.js'
import { elementCount } from '../../base/core/tensor.js'
import { confine, isInside } from '../../base/formats/paths.js'
import { explainPlaceholder } from '../../base/formats/text-file.js'
import { hintAtMissing, isFile, readHead, resolveLinks } from '../../base/system/files.js'
import { type Attribute, type Graph, type Model, readModel } from './graph.js'

interface Outline {
  /** The operator types in the graph, its subgraphs and the model's own functions, without domains. */
  readonly operators: ReadonlySet<string>
  /** The external data files, relative to the model's folder, as the model spells them. */
  readonly externalFiles: readonly string[]
  /** The values in its initializers. */
  readonly parameters: number
  readonly metadata: Model['metadata']
}

export async function readOutline(path: string): Promise<Outline> {
  const model = await readModel(path)
  const functions = [...model.functions.values()]
  const graphs: Graph[] = [model.graph, ...functions.map(({ graph }) => graph)]
  const attributes: Attribute[] = functions.flatMap((it) => [...it.attributes.values()])
  const operators = new Set<string>()
  for (const { nodes } of graphs) {
    for (const node of nodes) {
      operators.add(node.operator.slice(node.operator.lastIndexOf('.') + 1))
      for (const attribute of node.attributes.values()) {
        attributes.push(attribute)
        for (const subgraph of attribute.graphs) graphs.push(subgraph)
      }
    }
  }
  const initializers = graphs.flatMap((it) => [...it.initializers.values()])
  const constants = [
    ...initializers,
    ...graphs.flatMap((it) => it.sparseParts),
    ...attributes.flatMap((it) => it.constants),
  ]
  return {
    operators,
    metadata: model.metadata,
    externalFiles: [...new Set(constants.flatMap((it) => it.externalFile ?? []))],
    parameters: sum(initializers.map(({ dims }) => elementCount(dims))),
  }
}

/** Goes by the content, whatever the file is called. */
export function holdsOnnx(path: string): Promise<boolean> {
  return readModel(path).then(
    () => true,
    () => false,
  )
}

/** The data files that an ONNX model names, as clean paths relative to its folder. */
export async function listDataFiles(modelFile: string): Promise<string[]> {
  const names = (await readOutline(modelFile)).externalFiles.map((location) => {
    const name = confine(location)
    if (name) return name
    throw new ServeError(
      'INVALID_MODEL',
      `${basename(modelFile)} names a data file outside its folder: ${JSON.stringify(location)}`,
      'Save the model again with its external data in its own folder, under a relative name.',
    )
  })
  return [...new Set(names)]
}

/** As `listDataFiles`, and each of them must really be there. */
export async function requireDataFiles(modelFile: string): Promise<string[]> {
  const names = await listDataFiles(modelFile)
  const [folder, file] = [dirname(modelFile), basename(modelFile)]
  const invalid = (name: string, state: string, fix: string): ServeError =>
    new ServeError('INVALID_MODEL', `${file} keeps its weights in ${name}, which ${state}`, fix)
  for (const name of names) {
    if (!(await isFile(join(folder, name)))) {
      const hint = await hintAtMissing(folder, name)
      throw invalid(name, 'is missing', `Put ${name} in the same folder as ${file}.${hint}`)
    }
    if (await isLinkedAway(modelFile, name)) {
      const fix = 'Replace the link with a copy of the file, or with a hard link.'
      throw invalid(name, 'is a link that leads outside its folder', fix)
    }
    const placeholder = explainPlaceholder(await readHead(join(folder, name)))
    if (placeholder !== undefined) throw invalid(name, 'does not hold them', placeholder)
  }
  return names
}

/** All that must stay beside a model's file: its data files, and a generator's other graphs. */
export async function requireCompanions(modelFile: string): Promise<string[]> {
  const folder = dirname(modelFile)
  const names = await requireDataFiles(modelFile)
  for (const graph of otherGraphsOf(basename(modelFile), (it) => existsSync(join(folder, it)))) {
    names.push(graph, ...(await requireDataFiles(join(folder, graph))))
  }
  return [...new Set(names)]
}

/** A link may lead where the model's own does: in Python's hub cache, every file is a link. */
async function isLinkedAway(modelFile: string, name: string): Promise<boolean> {
  const target = await resolveLinks(join(dirname(modelFile), name))
  const homes = [await resolveLinks(dirname(modelFile)), dirname(await resolveLinks(modelFile))]
  return !homes.some((home) => isInside(home, target))
}

/** The names that Optimum gives a generator's graphs. A variant adds a suffix, such as `_fp16`. */
const partName =
  /^(.*?)(encoder_model|decoder_model_merged|decoder_with_past_model|decoder_model)(_\w+)?\.onnx$/

interface GeneratorParts {
  readonly decoder: string
  readonly firstDecoder: string | undefined
  readonly encoder: string | undefined
}

/** The graphs that belong with the file `name`. Undefined if it is no part of such a set. */
export function generatorPartsOf(
  name: string,
  exists: (name: string) => boolean,
): GeneratorParts | undefined {
  const [, folder, part, suffix = ''] = partName.exec(name) ?? []
  if (part === undefined) return undefined
  const find = (it: string): string | undefined =>
    [`${folder}${it}${suffix}.onnx`].find((candidate) => exists(candidate))
  const encoder = find('encoder_model')
  const merged = part === 'decoder_with_past_model' ? undefined : find('decoder_model_merged')
  if (merged !== undefined) return { decoder: merged, firstDecoder: undefined, encoder }
  const decoder = find('decoder_with_past_model')
  if (decoder !== undefined) return { decoder, firstDecoder: find('decoder_model'), encoder }
  return undefined
}

/** What a decoder's file cannot generate without. An encoder is of use by itself. */
export function otherGraphsOf(name: string, exists: (name: string) => boolean): string[] {
  const parts = generatorPartsOf(name, exists)
  if (parts === undefined || parts.encoder === name) return []
  return [parts.decoder, parts.firstDecoder ?? [], parts.encoder ?? []]
    .flat()
    .filter((it) => it !== name)
}

/** The decoder of the set with no suffix, or of the only set. */
function defaultDecoderAmong(names: readonly string[]): string | undefined {
  const sets = names.map((name) => generatorPartsOf(name, (it) => names.includes(it)))
  const decoders = new Set(sets.flatMap((parts) => parts?.decoder ?? []))
  const merged = [...decoders].filter((name) => name.includes('decoder_model_merged'))
  const choices = merged.length > 0 ? merged : [...decoders]
  if (choices.length === 1 && !sets.includes(undefined)) return choices[0]
  return choices.find((name) =>
    /^(onnx\/)?decoder_(model_merged|with_past_model)\.onnx$/.test(name),
  )
}

const defaultNames = ['model.onnx', 'onnx/model.onnx']
const maxNamesShown = 20

export function onnxFilesAmong(names: readonly string[]): string[] {
  return names.filter((name) => /\.onnx$/i.test(name))
}

export function listNames(names: readonly string[]): string {
  const unshown = names.length - maxNamesShown
  return names.slice(0, maxNamesShown).join(', ') + (unshown > 0 ? ` and ${unshown} more` : '')
}

/** The ONNX file to serve when nothing names one: the one with a default name, or the only one. */
export function chooseOnnxFile(
  names: readonly string[],
  source: string,
  howToChoose: (example: string) => string,
): string | undefined {
  const candidates = onnxFilesAmong(names)
  const preferred =
    defaultNames.find((name) => candidates.includes(name)) ?? defaultDecoderAmong(candidates)
  const [first, second] = candidates
  if (preferred !== undefined || first === undefined || second === undefined)
    return preferred ?? first
  throw new ServeError(
    'INVALID_MODEL',
    `${source} has several ONNX files: ${listNames(candidates)}`,
    howToChoose(first),
  )
}
