// Python workers must pass the tests that threads and processes do.
import { useModelsInPython } from './contract-models.js'

useModelsInPython()
await import('./workers.test.js')
await import('./processes.test.js')
