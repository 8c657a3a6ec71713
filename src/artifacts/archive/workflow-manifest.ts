import { isRecord } from '../../base/core/records.js'
import { ManifestFile } from './manifest-file.js'

export const workflowManifestPath = 'WAR-INF/MANIFEST.json'

const file = new ManifestFile(workflowManifestPath, 'INVALID_WORKFLOW', '0.2.15')

/** File names are relative to the archive's root. */
export interface WorkflowManifest {
  readonly workflowName: string
  readonly specFile: string
  readonly handler: string | undefined
}

export function formatWorkflowManifest(workflow: WorkflowManifest, now: Date): string {
  return file.format({ workflow }, now)
}

/** The manifest of an unpacked workflow archive, or undefined if it has none. */
export async function readWorkflowManifest(folder: string): Promise<WorkflowManifest | undefined> {
  const document = await file.read(folder)
  if (document === undefined) return undefined
  const { workflow } = document
  if (!isRecord(workflow)) {
    throw file.invalid('Missing Workflow entry in manifest file.', 'needs a "workflow" object.')
  }
  const workflowName = file.textField(workflow, 'workflowName')
  if (workflowName === undefined) {
    throw file.invalid('Workflow name is not defined.', 'needs a "workflowName" inside "workflow".')
  }
  const specFile = file.fileField(workflow, 'specFile')
  if (specFile === undefined) {
    throw file.invalid(
      'Workflow spec file is not defined.',
      'needs a "specFile" inside "workflow".',
    )
  }
  file.refuseSlips(document, 'workflow', ['handler'])
  return { workflowName, specFile, handler: file.fileField(workflow, 'handler') }
}
