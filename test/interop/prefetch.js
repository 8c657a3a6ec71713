// Fills the cache ahead of the interop tests, which would each wait for the same downloads.
import { clientPython, schemathesisPython } from './support/clients.js'
import { exportedGenerator } from './support/generators.js'
import {
  chromiumProgram,
  kubernetesPrograms,
  nginxProgram,
  postgresPackages,
  prometheusProgram,
  seaweedProgram,
} from './support/programs.js'
import { referencePython } from './support/python.js'

await chromiumProgram()
await referencePython()
await clientPython()
await schemathesisPython()
for (const name of ['distilgpt2', 'smollm2', 't5-small']) await exportedGenerator(name)
await kubernetesPrograms()
await prometheusProgram()
await seaweedProgram()
await postgresPackages()
await nginxProgram()
