// `ortserve archive` and `ortserve archive-workflow`.
import { type Command, Option } from 'commander'
import {
  type ArchiveFormat,
  archiveExtensions,
  defaultRuntime,
  runtimes,
} from '../artifacts/archive/manifest.js'
import type { ArchiveRequest } from '../artifacts/archive/write.js'
import type { WorkflowRequest } from '../artifacts/archive/write-workflow.js'
import { defaultHandler } from '../base/core/handler-description.js'
import { addToList } from './flags.js'
import { untilInterrupted } from './signals.js'

interface ArchiveFlags extends ArchiveRequest {
  readonly exportPath: string
  readonly archiveFormat: ArchiveFormat
  readonly force?: boolean
}

const example = `
Example:
  ortserve archive --model-name resnet --version 1.0 --serialized-file resnet.onnx \\
    --handler image_classifier --extra-files index_to_name.json --export-path model-store`

export function addArchiveCommand(program: Command): void {
  program
    .command('archive')
    .description("pack a model into an archive, with torch-model-archiver's flags")
    .requiredOption('--model-name <name>', 'the name to serve it under, and of the archive')
    .requiredOption('-v, --version <version>', "the model's version, such as 1.0")
    .option(
      '--serialized-file <file>',
      'the ONNX file; its external data, config, labels and preprocessing come along',
    )
    .option(
      '--handler <handler>',
      'a built-in name, or a JavaScript, TypeScript or Python file',
      defaultHandler,
    )
    .option('--extra-files <list>', 'files, folders and globs, with commas between', addToList)
    .option('-c, --config-file <file>', "the model's YAML config")
    .option('--model-file <file>', 'a Python file that defines the model')
    .option('-r, --requirements-file <file>', 'the packages that a Python handler needs')
    .addOption(
      new Option('--runtime <runtime>', 'recorded in the manifest')
        .choices(runtimes)
        .default(defaultRuntime),
    )
    .option('--export-path <folder>', 'where to write; it is created if missing', '.')
    .addOption(
      new Option('--archive-format <format>', 'NAME.mar, the same uncompressed, a tar.gz, a folder')
        .choices(Object.keys(archiveExtensions))
        .default('default'),
    )
    .option('-f, --force', 'replace an archive of the same name')
    .addHelpText('after', example)
    .action(archive)
}

async function archive(flags: ArchiveFlags): Promise<void> {
  const { exportPath, archiveFormat: format, force = false, ...named } = flags
  const { withSideFiles } = await import('../artifacts/sources/side-files.js')
  const request = await withSideFiles(named)
  const { writeArchive } = await import('../artifacts/archive/write.js')
  const path = await untilInterrupted((signal) =>
    writeArchive(request, { format, exportPath, force, signal }),
  )
  const found = [...(request.sideFiles?.values() ?? [])]
  if (request.configFile !== undefined && named.configFile === undefined)
    found.push(request.configFile)
  for (const file of found) process.stdout.write(`Added ${file}, which lies beside the model\n`)
  process.stdout.write(`Wrote ${path}\n`)
}

interface WorkflowFlags extends WorkflowRequest {
  readonly exportPath: string
  readonly force?: boolean
}

const workflowExample = `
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
    .option('--export-path <folder>', 'where to write NAME.war; it is created if missing', '.')
    .option('-f, --force', 'replace an archive of the same name')
    .addHelpText('after', workflowExample)
    .action(archiveWorkflow)
}

async function archiveWorkflow(flags: WorkflowFlags): Promise<void> {
  const { exportPath, force = false, ...request } = flags
  const { writeWorkflowArchive } = await import('../artifacts/archive/write-workflow.js')
  const { path, notes } = await untilInterrupted((signal) =>
    writeWorkflowArchive(request, { exportPath, force, signal }),
  )
  for (const note of notes) process.stderr.write(`note: ${note}\n`)
  process.stdout.write(`Wrote ${path}\n`)
}
