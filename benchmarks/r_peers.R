# Times one call of hal9001 or haldensify on the tables in a folder, and writes its predictions.
# Usage: Rscript r_peers.R TASK FOLDER [FAMILY ORDER KNOTS]
args <- commandArgs(trailingOnly = TRUE)
read <- function(name) as.matrix(read.csv(file.path(args[2], paste0(name, ".csv"))))
suppressMessages(library(hal9001))
if (args[1] != "regression") suppressMessages(library(haldensify))
X <- read("X")
y <- read("y")[, 1]
set.seed(1)

if (args[1] == "regression") {
  call <- list(X, y, family = args[3], smoothness_orders = as.integer(args[4]))
  call$fit_control <- list(foldid = read("fold")[, 1] + 1)
  if (args[5] == "all") call <- c(call, list(num_knots = NULL, reduce_basis = 1e-10))
  seconds <- system.time(fit <- do.call(fit_hal, call))[["elapsed"]]
  values <- predict(fit, new_data = read("new"))
} else if (args[1] == "density") {
  seconds <- system.time(fit <- haldensify(A = y, W = X))[["elapsed"]]
  values <- predict(fit, new_A = read("new_y")[, 1], new_W = read("new"), trim = FALSE)
} else {
  seconds <- system.time(fit <- ipw_shift(
    X, read("A")[, 1], y, delta = 1, n_bins = c(10, 20), cv_folds = 5, bin_type = "equal_range",
    lambda_seq = exp(seq(-1, -10, length = 100)), selector_type = "all"
  ))[["elapsed"]]
  values <- fit$est$psi
}
writeLines(format(c(seconds, values), digits = 15), file.path(args[2], "out.txt"))
