// Opens an `hf://` source: chooses its files, and brings them into the cache.
import { join, posix } from 'node:path'
import { unescape as percentDecode } from 'node:querystring'
import { chooseConfig, requireReadableConfig } from '../../../base/config/model-config.js'
import { explain, ServeError } from '../../../base/core/errors.js'
import { redactUrl } from '../../../base/formats/messages.js'
import { confine } from '../../../base/formats/paths.js'
import { isFile } from '../../../base/system/files.js'
import { listExtraFiles } from '../../archive/file-list.js'
import { withoutManifest } from '../../archive/manifest.js'
import { readModel } from '../../onnx/graph.js'
import {
  chooseOnnxFile,
  listDataFiles,
  listNames,
  onnxFilesAmong,
  otherGraphsOf,
  requireCompanions,
} from '../../onnx/model-files.js'
import { TransferError } from '../http.js'
import type { FoundModel } from '../local-model.js'
import { chooseDataFiles } from '../side-files.js'
import type { OpenContext } from '../sources.js'
import { HubApi, type HubFile, repoPattern, type Snapshot } from './hub-api.js'
import { type CachedSnapshot, HubCache, isComplete } from './hub-cache.js'
import { readHubEnvironment } from './hub-environment.js'
import { embedsText, handlerFor, handlerToServe, readHubFolder, takesNoHead } from './task.js'

export interface HubReference {
  /** `ORG/NAME`, or `NAME` for the hub's oldest models. */
  readonly repo: string
  readonly revision: string
  /** The ONNX file that the user chose, as a path in the repository. */
  readonly file: string | undefined
}

const modulesFile = 'modules.json'
/** sentence-transformers' own files, with those of its modules. */
const sentenceFile =
  /^(modules|config_sentence_transformers|(\d+_[A-Z]\w*\/)?sentence_[a-z-]+_config|(\d+_[A-Z]\w*|[^/]*_Pooling)\/config)\.json$/
const codeOrSettings = /\.([mc]?[jt]s|py|ya?ml)$/i
const deniedStatuses = [401, 403, 404]

export async function openHubModel(context: OpenContext): Promise<FoundModel> {
  context.checkSource()
  const reference = parseHubReference(context.url)
  const api = new HubApi(await readHubEnvironment(context.settings), context)
  const cache = new HubCache(context.settings.env)
  const open = (it: HubReference) => new HubModel(it, api, cache, context).open()
  try {
    const other = withoutOrganization(reference)
    if (other === undefined || (await cache.readRecord(reference))) return await open(reference)
    if (await cache.readRecord(other)) return await open(other)
    // In the order in which huggingface_hub tries the two readings.
    return await open(reference).catch((error: unknown) => {
      if (!isDenied(error)) throw error
      return open(other).catch((second: unknown) => {
        throw isDenied(second) ? error : second
      })
    })
  } catch (error) {
    throw error instanceof TransferError ? api.explain(error) : error
  } finally {
    await api.close()
  }
}

/** Brings the files of one `hf://` source into the cache. */
class HubModel {
  /** Why nothing can be fetched, once that is known. */
  #outage: unknown

  constructor(
    private readonly reference: HubReference,
    private readonly api: HubApi,
    private readonly cache: HubCache,
    private readonly context: OpenContext,
  ) {}

  async open(): Promise<FoundModel> {
    const known = await this.cache.readRecord(this.reference)
    const snapshot = await this.#currentSnapshot(known)
    const directory = this.cache.folderOf(snapshot)
    const paths = snapshot.files.map(({ path }) => path)
    // The ONNX file of a masked language model gives only its logits.
    const hasWrongHead = snapshot.task === 'fill-mask' && takesNoHead(this.context.options.handler)
    const isConverted =
      this.reference.file === undefined &&
      (onnxFilesAmong(paths).length === 0 || (hasWrongHead && paths.includes('model.safetensors')))
    const weights = isConverted ? undefined : this.#chooseWeights(snapshot)
    const isEarlierFormat = snapshot === known && !isComplete(known)
    const fill = (work: () => Promise<void>): Promise<void> =>
      isEarlierFormat ? work().catch((error: unknown) => this.#serveAsCached(error)) : work()

    // The small files come first, so that a model with no handler is rejected before its weights.
    const small = chooseDataFiles(paths, weights?.path)
    const folders = ['.', posix.dirname(weights?.path ?? '')]
    const config = chooseConfig(paths.filter((path) => folders.includes(posix.dirname(path))))
    const wanted = new Set([...small.values(), config])
    const files = snapshot.files.filter(({ path }) => wanted.has(path))
    await fill(() => this.#fetch(snapshot, files, directory))
    const configFolder = join(directory, posix.dirname(small.get('config.json') ?? ''))
    const handler = await this.#chooseHandler(snapshot, configFolder)
    // What an earlier version cached has no config until the hub can be reached.
    const hasConfig = config !== undefined && (await isFile(join(directory, config)))
    const found = {
      ...withoutManifest,
      directory,
      name: posix.basename(this.reference.repo),
      handler,
      configFile: hasConfig ? await requireReadableConfig(join(directory, config)) : undefined,
      isBare: false,
      hub: { repo: snapshot.repo, commit: snapshot.commit },
    }
    if (weights === undefined) {
      const graph = await this.#convert(snapshot, directory, handler)
      if (snapshot !== known) await this.cache.writeRecord(this.reference, snapshot)
      return { ...found, ...graph }
    }
    const modelFile = join(directory, weights.path)
    // A record is written after the pooling has been settled, and the weights arrive after it too.
    const isSettled = snapshot === known && !isEarlierFormat && (await isFile(modelFile))
    let lacksPooling = isSettled ? known.lacksPooling : undefined
    const mayEmbed = handler === undefined || embedsText(handler)
    if (mayEmbed && !small.has(modulesFile) && lacksPooling !== false) {
      const borrow = async (): Promise<void> => {
        lacksPooling = !(await this.#borrowPooling(snapshot, directory))
      }
      // A cached model asks again, since the token may be new. With no hub, its pooling stays unknown.
      if (isSettled) lacksPooling = true
      await (isSettled
        ? borrow().catch(() => this.context.options.signal?.throwIfAborted())
        : fill(borrow))
    }

    const others = otherGraphsOf(weights.path, (name) => paths.includes(name))
    for (const graph of [weights, ...snapshot.files.filter(({ path }) => others.includes(path))]) {
      await this.#fetchGraph(snapshot, graph, directory)
    }
    const companions = await requireCompanions(modelFile)
    if (!isSettled && this.#outage === undefined) {
      await fill(() => this.cache.writeRecord(this.reference, { ...snapshot, lacksPooling }))
    }
    const isUnknown = lacksPooling && !(await this.#hasOwnPooling(directory, modelFile))
    const deniedBaseModel = isUnknown ? snapshot.convertedFrom : undefined
    return { ...found, modelFile, companions, deniedBaseModel }
  }

  /** What an earlier ortserve cached still opens offline, or from a read-only volume. */
  #serveAsCached(error: unknown): void {
    if (this.context.options.signal?.aborted) throw error
    this.#outage = error
    this.context.settings.logger.warn(
      `Serving ${this.context.shownUrl} with the files that an earlier version of ortserve ` +
        `cached. The next start tries to complete them. ${explain(error)}`,
    )
  }

  async #currentSnapshot(known: CachedSnapshot | undefined): Promise<Snapshot> {
    const { repo, revision } = this.reference
    if (known && (this.api.environment.isOffline || known.commit === revision)) return known
    try {
      return await this.api.snapshot(repo, revision, known)
    } catch (error) {
      // As in huggingface_hub, a token that has expired does not take a cached model away.
      this.context.options.signal?.throwIfAborted()
      if (!known || !(error instanceof TransferError) || error.details.status === 404) throw error
      this.#outage = error
      this.context.settings.logger.warn(
        `Serving ${this.context.shownUrl} from the cache, at commit ${known.commit}, because ` +
          `the hub cannot be asked for a newer one. ${error.message}`,
      )
      return known
    }
  }

  #chooseWeights({ files }: Snapshot): HubFile {
    const { repo, file } = this.reference
    const { shownUrl } = this.context
    const names = onnxFilesAmong(files.map(({ path }) => path))
    const name = file ?? chooseOnnxFile(names, shownUrl, (one) => `Name one: ${shownUrl}/${one}`)
    const weights = files.find(({ path }) => path === name)
    if (weights) return weights
    const others = names.length > 0 ? `Its ONNX files are ${listNames(names)}.` : 'Name no file.'
    throw this.context.notFound(`${repo} has no ${file}. ${others}`)
  }

  async #convert(snapshot: Snapshot, folder: string, ownHandler: string | undefined) {
    const { convertModel, hasPyTorchWeights } = await import('../../convert/convert.js')
    const { repo, commit, files } = snapshot
    const paths = files.map(({ path }) => path)
    if (!hasPyTorchWeights(paths)) {
      throw new ServeError(
        'INVALID_MODEL',
        `${this.context.shownUrl} has no ONNX file, and no config.json with a model.safetensors`,
        'Choose a repository that has either, or export the model to ONNX yourself.',
      )
    }
    const fetch = (names: readonly string[]) =>
      this.#fetch(
        snapshot,
        files.filter(({ path }) => names.includes(path)),
        folder,
      )
    const handler = handlerToServe(ownHandler, this.context)
    return convertModel(
      { folder, paths, handler, revision: `${repo}@${commit}`, fetch },
      this.context,
    )
  }

  /** The model's card decides, but a classifier under any task, such as a reranker, is one. */
  async #chooseHandler({ task }: Snapshot, directory: string): Promise<string | undefined> {
    const evident = (await readHubFolder(directory))?.task
    // The hub has filed cross-encoders under several tasks.
    if (evident === 'text-ranking') return handlerFor([evident], this.context)
    const trustsFiles = task === undefined || evident === 'text-classification'
    return handlerFor(trustsFiles ? [task, evident] : [task], this.context)
  }

  /**
   * ONNX conversions often leave out how the original pools, and a guess gives wrong vectors.
   * False if the hub denies access to the original.
   */
  async #borrowPooling({ convertedFrom }: Snapshot, directory: string): Promise<boolean> {
    if (convertedFrom === undefined || (await isFile(join(directory, modulesFile)))) return true
    if (this.#outage) throw this.#outage
    try {
      const original = await this.api.snapshot(convertedFrom, 'main')
      const missing = []
      for (const file of original.files.filter(({ path }) => sentenceFile.test(path))) {
        if (!(await isFile(join(directory, file.path)))) missing.push(file)
      }
      // modules.json comes last: once it is there, so are the files that it points to.
      const isLast = ({ path }: HubFile) => Number(path === modulesFile)
      missing.sort((a, b) => isLast(a) - isLast(b))
      await this.#fetch(original, missing, directory)
      const { logger } = this.context.settings
      if (missing.length > 0)
        logger.info(`Took the pooling of ${this.reference.repo} from ${convertedFrom}`)
      return true
    } catch (error) {
      if (!isDenied(error)) throw error
      return false
    }
  }

  /** Whether its pooling comes from elsewhere than the base model. */
  async #hasOwnPooling(directory: string, modelFile: string): Promise<boolean> {
    const extras = await listExtraFiles(this.context.options.extraFiles ?? [])
    if (extras.has(modulesFile) || (await isFile(join(directory, modulesFile)))) return true
    return (await readModel(modelFile)).graph.outputs.includes('sentence_embedding')
  }

  async #fetchGraph(snapshot: Snapshot, graph: HubFile, directory: string): Promise<void> {
    await this.#fetch(snapshot, [graph], directory)
    const dataFiles = (await listDataFiles(join(directory, graph.path))).map((name) => {
      const wanted = posix.join(posix.dirname(graph.path), name)
      const file = snapshot.files.find(({ path }) => path === wanted)
      if (file && !codeOrSettings.test(name)) return file
      throw new ServeError(
        'INVALID_MODEL',
        `${graph.path} keeps its weights in ${wanted}, which is ${file ? 'no data file' : 'missing'}`,
        `Choose another file or revision of ${this.reference.repo}, or export the model yourself.`,
      )
    })
    await this.#fetch(snapshot, dataFiles, directory)
  }

  async #fetch(snapshot: Snapshot, files: readonly HubFile[], directory: string): Promise<void> {
    for (const file of files) {
      const path = join(directory, file.path)
      if (await this.cache.holds(path, file)) continue
      if (this.#outage) throw this.#outage
      await this.cache.put(path, (partial) => this.api.download(snapshot, file, partial))
    }
  }
}

function isDenied(error: unknown): error is TransferError {
  return error instanceof TransferError && deniedStatuses.includes(error.details.status ?? 0)
}

/**
 * Reads `hf://[ORG/]NAME[@REVISION][/FILE.onnx]`. Before a file, a revision is one segment or
 * `refs/KIND/NAME`; any other slash in it is written `%2F`.
 */
export function parseHubReference(source: string): HubReference {
  const text = source.slice('hf://'.length).replace(/\/$/, '')
  const form = /\.onnx$/i.test(text)
    ? /^((?:[^/@]+\/)?[^/@]+)(?:@(refs\/[^/]+\/[^/]+|[^/]+))?(?:\/(.+))?$/
    : /^((?:[^/@]+\/)?[^/@]+)(?:@(.+))?$/
  const [, repo = '', revision = 'main', file] = form.exec(text) ?? []
  const reference = { repo, revision: percentDecode(revision), file: file && percentDecode(file) }
  const isClean = (path: string | undefined) => path === undefined || confine(path) === path
  const isValid = repoPattern.test(repo) && isClean(reference.revision) && isClean(reference.file)
  if (isValid && !/[?#\p{Cs}]/u.test(text)) return reference
  throw new ServeError(
    'MODEL_NOT_FOUND',
    `Model not found at: ${redactUrl(source)}`,
    'Write it as hf://ORG/NAME[@REVISION][/FILE.onnx], such as hf://Xenova/all-MiniLM-L6-v2.',
  )
}

/** `hf://gpt2/onnx/model.onnx` reads as a repository `gpt2/onnx`, but may mean a file of `gpt2`. */
function withoutOrganization(reference: HubReference): HubReference | undefined {
  const { repo, revision, file } = reference
  const [name = '', folder] = repo.split('/')
  const path = [folder, file].filter(Boolean).join('/')
  const isAmbiguous = folder !== undefined && revision === 'main' && /\.onnx$/i.test(path)
  return isAmbiguous ? { repo: name, revision, file: path } : undefined
}
