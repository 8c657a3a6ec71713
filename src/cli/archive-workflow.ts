import type { Command } from 'commander'
import type { WorkflowRequest } from '../archive/write-workflow.js'
import { untilInterrupted } from './interruption.js'
import { addToList } from './repeated-flags.js'

interface WorkflowFlags extends WorkflowRequest {
  readonly exportPath: string
  readonly force?: boolean
}

const example = `
Example:
  ortserve archive-workflow --workflow-name pets --spec-file workflow.yaml \\
    --handler handler.ts --model-store model-store --export-path workflow-store`

export function addArchiveWorkflowCommand(program: Command): void {
  program
    .command('archive-workflow')
    .description("check a workflow and pack it, with torch-workflow-archiver's flags")
    .requiredOption('--workflow-name <name>', 'the name to serve it under, and of the archive')
    .requiredOption('--spec-file <file>', 'the YAML file with models and dag')
    .option('--handler <file>', 'the JavaScript, TypeScript or Python file with the function nodes')
    .option('--extra-files <list>', 'files, folders and globs, with commas between', addToList)
    .option('--model-store <folder>', 'check that each model is there or among the extra files')
    .option('--export-path <folder>', 'where to write NAME.war; it is made if missing', '.')
    .option('-f, --force', 'replace an archive of the same name')
    .addHelpText('after', example)
    .action(archiveWorkflow)
}

async function archiveWorkflow(flags: WorkflowFlags): Promise<void> {
  const { exportPath, force = false, ...request } = flags
  const { writeWorkflowArchive } = await import('../archive/write-workflow.js')
  const { path, notes } = await untilInterrupted((signal) =>
    writeWorkflowArchive(request, { exportPath, force, signal }),
  )
  for (const note of notes) process.stderr.write(`note: ${note}\n`)
  process.stdout.write(`Wrote ${path}\n`)
}
