// The first stage: downloads the model, converts it to ONNX if need be, and lays it out as an archive.
import { createHash } from 'node:crypto'
import { mkdir, rm } from 'node:fs/promises'
import { basename } from 'node:path'
import { listExtraFiles } from '../../../artifacts/archive/file-list.js'
import { quantizerVersion } from '../../../artifacts/onnx/quantize/job.js'
import { requireKnownPooling } from '../../../artifacts/sources/hub/task.js'
import { readModelConfig } from '../../../base/config/model-config.js'
import type { OpenOptions } from '../../../base/core/model-package.js'
import { describeProgress } from '../../../base/telemetry/progress-display.js'
import { digestOf, inspectModel, type Layout, layOut, writeLayout } from '../layout.js'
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
  let isExported = false
  const options: OpenOptions = {
    namedBy: 'api',
    isForDeployment: true,
    hasHandler: named !== undefined,
    handler: named,
    extraFiles,
    signal,
    onProgress(progress) {
      stage.summary = describeProgress(progress)
      isExported ||= 'conversion' in progress && progress.conversion === 'export'
    },
  }
  const source = await keep(sources.open(spec.source, options))
  const handler = named ?? source.handler
  const { document } = await readModelConfig(source.configFile)
  requireKnownPooling(source, handler, { ...document, ...spec.config })
  const layout = await layOut(source, spec, handler, extras)
  deployment.recipe = await recipeOf(layout, context)
  const stored = await findArchive(archiveUrl(context.store, spec.name, deployment.recipe), signal)
  Object.assign(deployment, stored)
  if (stored === undefined) {
    await writeLayout(layout, context.folders.fetched, signal)
    deployment.facts = await inspectModel(layout, source.hub?.commit)
  }
  stage.result = { exported: isExported }
  const { architecture = 'A model', parameters } = deployment.facts ?? {}
  const size = parameters === undefined ? '' : `, ${parameters.toLocaleString('en')} parameters`
  return `${architecture}${size}${isExported ? ', exported with Optimum' : ''}`
}

/** A quantized archive was accepted on its samples, so those are part of it. */
async function recipeOf(layout: Layout, context: StageContext): Promise<string> {
  const { quantize } = context.deployment.spec
  const samples = createHash('sha256')
  for (const { read } of (quantize && (await context.examples('samples'))) ?? [])
    samples.update(await read())
  const method = quantize?.mode === 'int8' ? quantizerVersion : null
  return digestOf(layout, [method, quantize?.mode, samples.digest('hex')], context.signal)
}
