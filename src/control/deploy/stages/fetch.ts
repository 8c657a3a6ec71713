// The first stage: downloads the model, exports it to ONNX if need be, and lays it out as an archive.
import { createHash } from 'node:crypto'
import { existsSync } from 'node:fs'
import { mkdir, rm } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { listExtraFiles, listFolder } from '../../../artifacts/archive/file-list.js'
import { copyFiles } from '../../../artifacts/archive/write.js'
import { requireKnownPooling } from '../../../artifacts/sources/hub/task.js'
import { readModelConfig } from '../../../base/config/model-config.js'
import type { ModelPackage, OpenOptions } from '../../../base/core/model-package.js'
import { formatBytes } from '../../../base/formats/messages.js'
import { findBuiltInHandler } from '../../../base/system/built-in-handlers.js'
import { digestOf, inspectModel, type Layout, layOut, writeLayout } from '../layout.js'
import { runPythonTool } from '../python-tools.js'
import type { Stage, StageContext } from '../stage.js'
import { archiveUrl, findArchive } from './store.js'

type Opened = { release(): Promise<void> }
/** Has it released when the stage ends. */
type Keep = <It extends Opened>(opening: Promise<It>) => Promise<It>

export const fetchStage: Stage = async (context) => {
  const opened: Opened[] = []
  const keep: Keep = async (opening) => {
    opened.push(await opening)
    return opening
  }
  // A mistake in these should show before an hour of other work.
  await context.examples('samples')
  await context.examples('data')
  await rm(context.folders.root, { recursive: true, force: true })
  await mkdir(context.folders.root, { recursive: true, mode: 0o700 })
  try {
    return await fetchModel(context, keep)
  } finally {
    for (const it of opened) await it.release()
  }
}

async function fetchModel(context: StageContext, keep: Keep): Promise<string> {
  const { deployment, stage, sources, signal } = context
  const { spec } = deployment
  const isHandlerFile = spec.handler?.includes('://')
  const extraFiles: string[] = []
  for (const url of [...(isHandlerFile ? [spec.handler ?? ''] : []), ...spec.extraFiles])
    extraFiles.push((await keep(context.files(url, signal))).path)
  const extras = [...(await listExtraFiles(extraFiles)).keys()]
  const named = isHandlerFile ? basename(extraFiles[0] ?? '') : spec.handler
  const options: OpenOptions = {
    namedBy: 'api',
    isForDeployment: true,
    hasHandler: named !== undefined,
    extraFiles,
    signal,
    onProgress({ name, receivedBytes, totalBytes }) {
      const total = totalBytes === undefined ? '' : ` of ${formatBytes(totalBytes)}`
      stage.summary = `Downloading ${name}: ${formatBytes(receivedBytes)}${total}`
    },
  }
  const source = await keep(sources.open(spec.source, options))
  const handler = named ?? source.handler
  const { document } = await readModelConfig(source.configFile)
  requireKnownPooling(source, handler, { ...document, ...spec.config })
  let layout = await layOut(source, spec, handler, extras)
  const unexported = source.modelFile === undefined ? source.hub : undefined

  deployment.recipe = await recipeOf(layout, unexported, context)
  const stored = await findArchive(archiveUrl(context.store, spec.name, deployment.recipe), signal)
  Object.assign(deployment, stored)
  if (stored === undefined) {
    if (unexported !== undefined) {
      const folder = await exportModel(source, unexported, handler, context)
      const exported = await keep(
        sources.open(folder, { ...options, namedBy: 'operator', hasHandler: true }),
      )
      layout = await layOut(exported, spec, handler, extras)
    }
    await writeLayout(layout, context.folders.fetched, signal)
    deployment.facts = await inspectModel(layout, source.hub?.commit)
  }
  stage.result = { exported: unexported !== undefined && stored === undefined }
  const { architecture = 'A model', parameters } = deployment.facts ?? {}
  const size = parameters === undefined ? '' : `, ${parameters.toLocaleString('en')} parameters`
  return `${architecture}${size}${unexported && !stored ? ', exported with Optimum' : ''}`
}

/** A quantized archive was accepted on its samples, so those are part of it. */
async function recipeOf(
  layout: Layout,
  unexported: unknown,
  context: StageContext,
): Promise<string> {
  const { quantize } = context.deployment.spec
  const samples = createHash('sha256')
  for (const { read } of (quantize && (await context.examples('samples'))) ?? [])
    samples.update(await read())
  return digestOf(layout, [unexported, quantize?.mode, samples.digest('hex')], context.signal)
}

async function exportModel(
  { directory }: ModelPackage,
  { repo, commit }: NonNullable<ModelPackage['hub']>,
  handler: string | undefined,
  { stage, python, folders, signal }: StageContext,
): Promise<string> {
  const output = join(folders.root, 'export')
  stage.summary = `Exporting ${repo} with Optimum`
  // Left to itself, Optimum also gives a generator its cache.
  const task = findBuiltInHandler(handler)?.exportTask ?? 'auto'
  await runPythonTool(python, 'export', { repo, commit, task, output }, signal)
  // Optimum leaves out how the model pools.
  const missing = [...(await listFolder(directory))].filter(
    ([name]) => !existsSync(join(output, name)),
  )
  await copyFiles(missing, output, signal)
  return output
}
