import { join, posix } from 'node:path'
import { listDataFiles, requireCompanions } from '../../archive/external-data.js'
import { defaultRuntime, defaultVersion } from '../../archive/manifest.js'
import { isFile } from '../../archive/paths.js'
import { ServeError } from '../../core/errors.js'
import { otherGraphsOf } from '../../formats/generator-files.js'
import { TransferError } from '../http-client.js'
import { chooseOnnxFile, listNames, onnxFilesAmong } from '../onnx-choice.js'
import type { FoundModel, Opening } from '../opening.js'
import { HubApi, type HubFile, type Snapshot } from './hub-api.js'
import { HubCache } from './hub-cache.js'
import type { HubReference } from './reference.js'
import { handlerFor, readHubFolder } from './task.js'

const modulesFile = 'modules.json'
/** What the built-in handlers read besides the pooling files. Data only: never code or settings. */
const sideFiles = [
  'chat_template.jinja',
  'chat_template.json',
  'config.json',
  'config_sentence_transformers.json',
  'genai_config.json',
  'generation_config.json',
  'index_to_name.json',
  'preprocessor_config.json',
  'special_tokens_map.json',
  'tokenizer.json',
  'tokenizer_config.json',
]
const codeOrSettings = /\.([mc]?[jt]s|py|ya?ml)$/i
const refusalStatuses = [401, 403, 404]

export async function openHubModel(reference: HubReference, opening: Opening): Promise<FoundModel> {
  const api = new HubApi(opening)
  try {
    return await new HubModel(reference, api, opening).open()
  } catch (error) {
    throw error instanceof TransferError ? api.explain(error) : error
  } finally {
    await api.close()
  }
}

/** Brings the files of one `hf://` source into the cache. */
class HubModel {
  readonly #cache: HubCache

  constructor(
    private readonly reference: HubReference,
    private readonly api: HubApi,
    private readonly opening: Opening,
  ) {
    this.#cache = new HubCache(opening.settings.env)
  }

  async open(): Promise<FoundModel> {
    const known = await this.#cache.recall(this.reference)
    const snapshot = await this.#currentSnapshot(known)
    const directory = this.#cache.folderOf(snapshot)
    const hasOnnx = onnxFilesAmong(snapshot.files.map(({ path }) => path)).length > 0
    const weights =
      hasOnnx || !this.opening.options.isMaterial ? this.#chooseWeights(snapshot) : undefined

    // The small files come first, so that a model with no handler is refused before its weights.
    const wanted = ({ path }: HubFile) => sideFiles.includes(path) || isPoolingFile(path)
    await this.#fetch(snapshot, snapshot.files.filter(wanted), directory)
    const handler = await this.#chooseHandler(snapshot, directory)
    const found = {
      directory,
      name: posix.basename(this.reference.repo),
      version: defaultVersion,
      runtime: defaultRuntime,
      handler,
      configFile: undefined,
      isBare: false,
      hub: { repo: snapshot.repo, commit: snapshot.commit },
    }
    if (weights === undefined) return { ...found, modelFile: undefined, companions: [] }
    const modelFile = join(directory, weights.path)
    // Weights arrive after the pooling, so cached weights show that it has been settled.
    if (handler === 'text_embedding' && !(await isFile(modelFile))) {
      await this.#borrowPooling(snapshot, directory)
    }

    const has = (name: string) => snapshot.files.some(({ path }) => path === name)
    const others = otherGraphsOf(weights.path, has)
    for (const graph of [weights, ...snapshot.files.filter(({ path }) => others.includes(path))]) {
      await this.#fetchGraph(snapshot, graph, directory)
    }
    const companions = await requireCompanions(modelFile)
    if (snapshot !== known) await this.#cache.remember(this.reference, snapshot)

    return { ...found, modelFile, companions }
  }

  async #currentSnapshot(known: Snapshot | undefined): Promise<Snapshot> {
    const { repo, revision } = this.reference
    if (known && (this.api.isOffline || known.commit === revision)) return known
    try {
      return await this.api.snapshot(repo, revision, known)
    } catch (error) {
      if (known === undefined || !(error instanceof TransferError) || isRefusal(error)) throw error
      this.opening.settings.logger.warn(
        `Serving ${this.opening.shownUrl} from the cache, at commit ${known.commit}, because ` +
          `the hub cannot be asked for a newer one. ${error.message}`,
      )
      return known
    }
  }

  #chooseWeights({ files, task }: Snapshot): HubFile {
    const { repo, file } = this.reference
    const { shownUrl } = this.opening
    const names = onnxFilesAmong(files.map(({ path }) => path))
    const name = file ?? chooseOnnxFile(names, shownUrl, (one) => `Name one: ${shownUrl}/${one}`)
    const weights = files.find(({ path }) => path === name)
    if (weights) return weights
    if (names.length > 0) {
      throw this.opening.notFound(`${repo} has no ${file}. Its ONNX files are ${listNames(names)}.`)
    }
    // Optimum does not know the hub's name for a cross-encoder's task.
    const taskFlag = task === 'text-ranking' ? ' --task text-classification' : ''
    throw new ServeError(
      'INVALID_MODEL',
      `${shownUrl} has no ONNX weights`,
      `Install "optimum-onnx[onnxruntime]" with pip, export them with \`optimum-cli export onnx --model ${repo}${taskFlag} FOLDER\`, then serve FOLDER. \`ortserve deploy\` does both.`,
    )
  }

  /** The model's card decides, but a classifier under any task, such as a reranker, is one. */
  async #chooseHandler({ task }: Snapshot, directory: string): Promise<string | undefined> {
    const evident = (await readHubFolder(directory))?.task
    // The hub has filed cross-encoders under several tasks.
    if (evident === 'text-ranking') return handlerFor([evident], this.opening)
    const trustsFiles = task === undefined || evident === 'text-classification'
    return handlerFor(trustsFiles ? [task, evident] : [task], this.opening)
  }

  /** ONNX conversions often leave out how the original pools, and a guess gives wrong vectors. */
  async #borrowPooling({ convertedFrom }: Snapshot, directory: string): Promise<void> {
    if (convertedFrom === undefined || (await isFile(join(directory, modulesFile)))) return
    const { logger } = this.opening.settings
    const { repo } = this.reference
    try {
      const original = await this.api.snapshot(convertedFrom, 'main')
      const missing = []
      for (const file of original.files.filter(({ path }) => isPoolingFile(path))) {
        if (!(await isFile(join(directory, file.path)))) missing.push(file)
      }
      // modules.json comes last: once it is there, so are the files that it points to.
      const isLast = ({ path }: HubFile) => Number(path === modulesFile)
      missing.sort((a, b) => isLast(a) - isLast(b))
      await this.#fetch(original, missing, directory)
      if (missing.length > 0) logger.info(`Took the pooling of ${repo} from ${convertedFrom}`)
    } catch (error) {
      if (!(error instanceof TransferError && isRefusal(error))) throw error
      logger.warn(
        `${repo} does not say how to pool its tokens, and its base model ${convertedFrom} cannot ` +
          `be read, so the handler's default applies. ${error.message}`,
      )
    }
  }

  async #fetchGraph(snapshot: Snapshot, graph: HubFile, directory: string): Promise<void> {
    await this.#fetch(snapshot, [graph], directory)
    const names = await listDataFiles(join(directory, graph.path))
    await this.#fetch(
      snapshot,
      names.map((name) => this.#dataFile(snapshot, graph, name)),
      directory,
    )
  }

  #dataFile({ files }: Snapshot, weights: HubFile, name: string): HubFile {
    const wanted = posix.join(posix.dirname(weights.path), name)
    const file = files.find(({ path }) => path === wanted)
    if (file && !codeOrSettings.test(name)) return file
    throw new ServeError(
      'INVALID_MODEL',
      `${weights.path} keeps its weights in ${wanted}, which is ${file ? 'no data file' : 'missing'}`,
      `Choose another file or revision of ${this.reference.repo}, or export the model yourself.`,
    )
  }

  async #fetch(snapshot: Snapshot, files: readonly HubFile[], directory: string): Promise<void> {
    for (const file of files) {
      const path = join(directory, file.path)
      if (await this.#cache.holds(path, file)) continue
      await this.#cache.put(path, (partial) => this.api.download(snapshot, file, partial))
    }
  }
}

function isPoolingFile(path: string): boolean {
  return /^(modules|sentence_bert_config|[^/]*_Pooling\/config)\.json$/.test(path)
}

function isRefusal({ status }: TransferError): boolean {
  return status !== undefined && refusalStatuses.includes(status)
}
