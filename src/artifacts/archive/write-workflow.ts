// Writes a workflow's archive, as `ortserve archive-workflow` does.
import { mkdtemp, readdir, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { basename, isAbsolute, join, posix, resolve } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import { handlerEndings, isHandlerFile } from '../../base/core/model-package.js'
import type { WorkflowSpec } from '../../base/core/workflow-package.js'
import { didYouMean } from '../../base/formats/messages.js'
import { isFolder, statIfPresent } from '../../base/system/files.js'
import { problemAt } from '../spec/spec-errors.js'
import { checkWorkflow } from '../spec/workflow-folder.js'
import { type FileList, listExtraFiles } from './file-list.js'
import {
  formatWorkflowManifest,
  workflowManifestPath as manifestPath,
  type WorkflowManifest,
} from './manifest.js'
import {
  copyFiles,
  dropOwnOutput,
  includeFile,
  type OutputOptions,
  requireArchiveName,
  requireNoFileAsFolder,
  requireReplaceable,
  writeWhole,
} from './write.js'
import { writeZip } from './zip.js'

/** What goes into a workflow archive. Files are paths on disk. */
export interface WorkflowRequest {
  readonly workflowName: string
  readonly specFile: string
  readonly handler?: string | undefined
  readonly extraFiles?: readonly string[] | undefined
  /** Where to look for the models that the spec names. Without it, they are not looked for. */
  readonly modelStore?: string | undefined
}

/** Checks a workflow, then writes its archive whole or not at all. */
export async function writeWorkflowArchive(
  request: WorkflowRequest,
  { exportPath, force, signal }: OutputOptions,
): Promise<{ readonly path: string; readonly notes: readonly string[] }> {
  const { workflowName } = request
  requireArchiveName('--workflow-name', workflowName)
  const files = await listExtraFiles(request.extraFiles ?? [])
  files.delete(manifestPath)
  const specFile = await includeFile(files, '--spec-file', request.specFile)
  const module = request.handler?.replace(/:\w+$/, '')
  if (module !== undefined && !isHandlerFile(module)) {
    const fix = `Give a ${handlerEndings} file.`
    throw new ServeError('USAGE', `--handler: ${JSON.stringify(module)} is not a handler file`, fix)
  }
  const handler = module && (await includeFile(files, '--handler', module))
  requireNoFileAsFolder([manifestPath, ...files.keys()])

  const manifest = { workflowName, specFile, handler }
  const path = resolve(exportPath, `${workflowName}.war`)
  dropOwnOutput(files, path)
  const spec = await checkAsPacked(manifest, files)
  if (request.modelStore !== undefined) await requireModels(spec, request.modelStore, files)
  await requireReplaceable(path, 'file', force)

  const text = formatWorkflowManifest(manifest, new Date())
  const packing = { manifestPath, manifest: text, files, signal }
  await writeWhole(path, signal, (partial) => writeZip(partial, true, packing))
  return { path, notes: spec.notes }
}

/** The code is laid out as in the archive, so that an import of a file left behind fails now. */
async function checkAsPacked(manifest: WorkflowManifest, files: FileList): Promise<WorkflowSpec> {
  const isImportable = (name: string): boolean =>
    /\.([cm]?[jt]sx?|json|txt|py)$/.test(name) && !name.split('/').includes('node_modules')
  const needed = [...files].filter(([name]) => name === manifest.specFile || isImportable(name))
  const folder = await mkdtemp(join(tmpdir(), 'ortserve-workflow-'))
  try {
    await copyFiles(needed, folder)
    return (await checkWorkflow(folder, manifest)).spec
  } finally {
    await rm(folder, { recursive: true, force: true })
  }
}

async function requireModels(spec: WorkflowSpec, store: string, files: FileList): Promise<void> {
  if (!(await isFolder(store))) {
    throw new ServeError('USAGE', `--model-store: there is no folder at ${store}`)
  }
  const packed = [...files.keys()]
  for (const { source, origin } of spec.nodes) {
    if (source.kind !== 'url' || source.url.includes('://') || isAbsolute(source.url)) continue
    const { url } = source
    const asFolder = posix.join(url, '/')
    if (packed.some((name) => `${name}/`.startsWith(asFolder))) continue
    if (await statIfPresent(join(store, url))) continue
    if (await statIfPresent(join(store, basename(url)))) continue
    const hint = didYouMean(url, [...(await readdir(store)), ...packed])
    throw problemAt(
      origin,
      `url names ${url}, which is neither in ${store} nor among the extra files`,
      `Put it in the model store, or add it with --extra-files.${hint}`,
    )
  }
}
