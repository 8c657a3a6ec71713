// Makes a workflow of the folder or the archive at a path.
import { readdir } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import type { WorkflowPackage } from '../../base/core/workflow-package.js'
import { isHiddenOrCache } from '../../base/formats/paths.js'
import { isFile, isFolder } from '../../base/system/files.js'
import {
  defaultSpecFile,
  findDefaultSpec,
  isWorkflowFolder,
  manifestPath,
  readWorkflowManifest,
  workflowManifestPath,
} from '../archive/manifest.js'
import { unpack } from '../archive/unpack.js'
import { checkWorkflow } from '../spec/workflow-folder.js'
import type { OpenContext } from './sources.js'

type FoundWorkflow = Omit<WorkflowPackage, 'url' | 'storedAs' | 'release'>

export async function openLocalWorkflow(
  path: string,
  context: OpenContext,
): Promise<FoundWorkflow> {
  if (await isFolder(path)) return readFolder(await enterLoneFolder(path), basename(path), context)
  if (!(await isFile(path))) {
    throw new ServeError('INVALID_WORKFLOW', `${context.shownUrl} is neither a file nor a folder`)
  }
  const folder = await context.makeFolder()
  await unpack(path, folder, { signal: context.options.signal, holds: 'workflow' })
  const name = basename(path).replace(/\.(war|zip|tar|tar\.gz|tgz)$/i, '')
  return readFolder(await enterLoneFolder(folder), name, context)
}

/** "Compress this folder" puts the folder itself at the top. */
async function enterLoneFolder(root: string): Promise<string> {
  const [only, ...others] = (await readdir(root)).filter((name) => !isHiddenOrCache(name))
  if (only === undefined || others.length > 0) return root
  return (await isWorkflowFolder(join(root, only))) ? join(root, only) : root
}

async function readFolder(
  directory: string,
  fallbackName: string,
  { shownUrl }: OpenContext,
): Promise<FoundWorkflow> {
  const manifest = await readWorkflowManifest(directory)
  const specFile = manifest?.specFile ?? (await findDefaultSpec(directory))
  if (specFile === undefined) {
    const isModel = await isFile(join(directory, manifestPath))
    throw new ServeError(
      'INVALID_WORKFLOW',
      `${shownUrl} holds no ${workflowManifestPath} and no ${defaultSpecFile}`,
      isModel
        ? "It is a model. Name it as a url in a workflow's spec, or register it as a model."
        : `Name its spec ${defaultSpecFile}, or pack it with \`ortserve archive-workflow\`.`,
    )
  }
  const workflow = await checkWorkflow(directory, { specFile, handler: manifest?.handler })
  return { ...workflow, directory, name: manifest?.workflowName ?? fallbackName }
}
