import t from 'tap'
import { testRestarts } from '../support/restart-suite.js'

testRestarts(t, { steps: 12 })
