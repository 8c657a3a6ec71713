// Gives a model that has only PyTorch's weights an ONNX graph: built here, or else exported with Python.
import { createHash } from 'node:crypto'
import { readdir } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { withProgress } from '../../base/core/progress.js'
import { findBuiltInHandler } from '../../base/system/built-in-handlers.js'
import { startJob } from '../../base/system/child-job.js'
import { sha256Of } from '../../base/system/files.js'
import { listExtraFiles } from '../archive/file-list.js'
import { chooseOnnxFile, requireCompanions } from '../onnx/model-files.js'
import { HubCache } from '../sources/hub/hub-cache.js'
import { readConfig, takesNoHead } from '../sources/hub/task.js'
import type { OpenContext } from '../sources/sources.js'
import { builderVersion, planBuild } from './architectures.js'
import type { BuildJob } from './build-entry.js'
import { indexFile, listShards, weightsFile } from './checkpoint.js'
import { exportModel, filesForExport, requireExporter } from './export.js'
import type { Config } from './family.js'

/** A model as transformers or timm saves it. */
export interface SavedModel {
  /** Its config.json is there. */
  readonly folder: string
  readonly paths: readonly string[]
  readonly handler: string | undefined
  /** Names its contents for good. Without one, they are checksummed. */
  readonly revision?: string
  /** Brings files into the folder. */
  fetch?(paths: readonly string[]): Promise<void>
}

const pickled = /^pytorch_model([-.].*)?\.(bin|json)$/

const headsByTask: Record<string, string> = {
  'text-classification': 'ForSequenceClassification',
  'token-classification': 'ForTokenClassification',
  'question-answering': 'ForQuestionAnswering',
  'image-classification': 'ForImageClassification',
}

function hasSafetensors(paths: readonly string[]): boolean {
  return paths.includes(weightsFile) || paths.includes(indexFile)
}

export function hasPyTorchWeights(paths: readonly string[]): boolean {
  const hasWeights = hasSafetensors(paths) || paths.some((path) => pickled.test(path))
  return hasWeights && paths.includes('config.json')
}

/** Resolves with the model's file, which is in the cache. */
export async function convertModel(model: SavedModel, context: OpenContext) {
  const { folder, paths, fetch = async () => {} } = model
  const { shownUrl, options, settings } = context
  const config = await configFor(model, context)
  rejectOwnCode(config, shownUrl)
  const handler = findBuiltInHandler(model.handler)
  const isHeadless = takesNoHead(model.handler)
  const plan = hasSafetensors(paths) ? planBuild(config, isHeadless) : undefined
  const task = handler?.exportTask ?? 'auto'

  async function fetchWeights(): Promise<string[]> {
    if (!hasSafetensors(paths)) {
      const names = paths.filter((path) => pickled.test(path))
      await fetch(names)
      return names
    }
    const first = paths.includes(weightsFile) ? weightsFile : indexFile
    await fetch([first])
    const shards = listShards(folder)
    await fetch(shards)
    return [...new Set([first, ...shards])].filter((name) => paths.includes(name))
  }

  const identity = createHash('sha256').update(
    JSON.stringify([builderVersion, plan?.head ?? task, model.revision, config]),
  )
  for (const name of model.revision === undefined ? await fetchWeights() : [])
    identity.update(await sha256Of(join(folder, name), options.signal))
  const cache = new HubCache(settings.env)
  const made = await cache.folder('graphs', identity.digest('hex'), async (output) => {
    if (plan === undefined) {
      if (!hasSafetensors(paths) && !settings.allowsPickle) throw onlyPickled(shownUrl)
      // Before a download that could be for nothing.
      await requireExporter(config, context)
      const others = filesForExport(paths)
      await fetch(others)
      const names = [...others, ...(await fetchWeights())]
      return exportModel({ folder, config, names, task, output }, context)
    }
    await fetchWeights()
    const job: BuildJob = { config, isHeadless, source: folder, output }
    await withProgress(settings.onProgress, 'build', shownUrl, (report) =>
      startJob('artifacts/convert/build-entry.js', job, report, options.signal),
    )
  })
  const name = chooseOnnxFile(
    await readdir(made),
    shownUrl,
    () => 'Export it yourself, and name one.',
  )
  const modelFile = join(made, name ?? 'model.onnx')
  return { modelFile, companions: await requireCompanions(modelFile) }
}

/** The one that the handler will read. If it names no class, the handler's task says which head there is. */
async function configFor(
  { folder, handler }: SavedModel,
  { options }: OpenContext,
): Promise<Config> {
  const extras = await listExtraFiles(options.sharesFlags ? [] : (options.extraFiles ?? []))
  const path = extras.get('config.json') ?? join(folder, 'config.json')
  const config: Config = Object(await readConfig(dirname(path), basename(path)))
  const head = headsByTask[findBuiltInHandler(handler)?.exportTask ?? '']
  return config.architectures || !head ? config : { ...config, architectures: [head] }
}

/** transformers would pass over such code for a class of its own, whose results may be other ones. */
function rejectOwnCode({ auto_map: classes }: Config, source: string): void {
  if (!Object.keys(classes ?? {}).some((name) => name.startsWith('AutoModel'))) return
  throw new ServeError(
    'INVALID_MODEL',
    `${source} has code of its own (auto_map in config.json), which is never run`,
    'If you trust it, export it with `optimum-cli export onnx --trust-remote-code`, and serve the export.',
  )
}

function onlyPickled(source: string): ServeError {
  return new ServeError(
    'INVALID_MODEL',
    `${source} has only pickled weights (pytorch_model.bin), and unpickling can run code`,
    'Choose a revision with safetensors or ONNX weights. If you trust it, add --set allow_pickled_weights=true.',
  )
}
