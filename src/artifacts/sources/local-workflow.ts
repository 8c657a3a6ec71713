import { readdir } from 'node:fs/promises'
import { basename, join } from 'node:path'
import { ServeError } from '../../base/core/errors.js'
import type { WorkflowPackage } from '../../base/core/workflow-package.js'
import { isHousekeeping } from '../../base/formats/paths.js'
import { isFile, isFolder } from '../../base/system/files.js'
import {
  findUsualSpec,
  isWorkflowFolder,
  manifestPath,
  readWorkflowManifest,
  usualSpecFile,
  workflowManifestPath,
} from '../archive/manifest.js'
import { unpack } from '../archive/unpack.js'
import { checkWorkflow } from '../spec/workflow-folder.js'
import type { Opened, Opening } from './sources.js'

type FoundWorkflow = Omit<WorkflowPackage, keyof Opened>

/** Opens a workflow's folder or archive on this machine. */
export async function openLocalWorkflow(path: string, opening: Opening): Promise<FoundWorkflow> {
  if (await isFolder(path)) return readFolder(await enterLoneFolder(path), basename(path), opening)
  if (!(await isFile(path))) {
    throw new ServeError('INVALID_WORKFLOW', `${opening.shownUrl} is neither a file nor a folder`)
  }
  const folder = await opening.makeFolder()
  await unpack(path, folder, { signal: opening.options.signal, holds: 'workflow' })
  const name = basename(path).replace(/\.(war|zip|tar|tar\.gz|tgz)$/i, '')
  return readFolder(await enterLoneFolder(folder), name, opening)
}

/** "Compress this folder" puts the folder itself at the top. */
async function enterLoneFolder(root: string): Promise<string> {
  const [only, ...others] = (await readdir(root)).filter((name) => !isHousekeeping(name))
  if (only === undefined || others.length > 0) return root
  return (await isWorkflowFolder(join(root, only))) ? join(root, only) : root
}

async function readFolder(
  directory: string,
  fallbackName: string,
  { shownUrl }: Opening,
): Promise<FoundWorkflow> {
  const manifest = await readWorkflowManifest(directory)
  const specFile = manifest?.specFile ?? (await findUsualSpec(directory))
  if (specFile === undefined) {
    const isModel = await isFile(join(directory, manifestPath))
    throw new ServeError(
      'INVALID_WORKFLOW',
      `${shownUrl} holds no ${workflowManifestPath} and no ${usualSpecFile}`,
      isModel
        ? "It is a model. Name it as a url in a workflow's spec, or register it as a model."
        : `Name its spec ${usualSpecFile}, or pack it with \`ortserve archive-workflow\`.`,
    )
  }
  const workflow = await checkWorkflow(directory, { specFile, handler: manifest?.handler })
  return { ...workflow, directory, name: manifest?.workflowName ?? fallbackName }
}
