import { join } from 'node:path'
import { manifestPath } from './manifest.js'
import { isFile } from './paths.js'
import { workflowManifestPath } from './workflow-manifest.js'

export const usualSpecFile = 'workflow.yaml'

/** The spec of a folder that has no manifest. */
export async function findUsualSpec(folder: string): Promise<string | undefined> {
  for (const name of [usualSpecFile, 'workflow.yml']) {
    if (await isFile(join(folder, name))) return name
  }
  return undefined
}

/** An unpacked model archive stays a model, whatever its files are called. */
export async function isWorkflowFolder(folder: string): Promise<boolean> {
  if (await isFile(join(folder, workflowManifestPath))) return true
  return (await findUsualSpec(folder)) !== undefined && !(await isFile(join(folder, manifestPath)))
}
