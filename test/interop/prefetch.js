// Fills the cache ahead of the interop tests, which would each wait for the same downloads.
import { clientPython, hubClientPythons, schemathesisPython } from './support/clients.js'
import { cudaStubs } from './support/cuda.js'
import { exportedGenerator } from './support/generators.js'
import { openAiPackage } from './support/openai.js'
import * as programs from './support/programs.js'
import { quantizerPython, referencePython } from './support/python.js'

/** The lanes run side by side, so that the downloads of one overlap with the work of another. */
const lanes = [
  [referencePython, ...['distilgpt2', 't5-small'].map((name) => () => exportedGenerator(name))],
  [
    programs.chromiumProgram,
    programs.swiftShaderEnvironment,
    programs.postgresPackages,
    programs.pgDumpProgram,
    programs.prometheusProgram,
    programs.nginxProgram,
    cudaStubs,
  ],
  [
    programs.seaweedProgram,
    programs.kubernetesPrograms,
    ...[22, 24].map((major) => () => programs.nodeProgram(major)),
    programs.javaHome,
    openAiPackage,
    quantizerPython,
    schemathesisPython,
    hubClientPythons,
    async () => programs.perfAnalyzerCommand(await clientPython()),
  ],
]

await Promise.all(
  lanes.map(async (lane) => {
    // A test fetches again what is missing, and fails if it cannot.
    for (const fetch of lane)
      await fetch().catch((error) => console.error(`prefetch: ${error.message}`))
  }),
)
