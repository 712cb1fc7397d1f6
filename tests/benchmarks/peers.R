# Times the installed R packages on one job. Called by peers.py; prints: peer, seconds, MB, answer.
arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
type <- arguments[2]
sizes <- as.integer(arguments[4:6])
data <- matrix(readBin(arguments[3], "double", sizes[1] * (sizes[2] + sizes[3])), sizes[1])
X <- data[, seq_len(sizes[2]), drop = FALSE]

report <- function(peer, call, answer) {
  if (!suppressMessages(requireNamespace(sub(" .*", "", peer), quietly = TRUE))) return(invisible())
  try({
    before <- sum(gc(reset = TRUE)[, 2])
    times <- numeric()
    while (length(times) < 300 && (sum(times) < 0.5 || (length(times) < 3 && sum(times) < 3))) {
      started <- Sys.time()
      result <- suppressWarnings(call())
      times <- c(times, as.numeric(Sys.time() - started, units = "secs"))
      if (length(times) == 1) peak <- sum(gc()[, 6]) - before
    }
    cat(peer, min(times), peak, format(answer(result), digits = 17), sep = "\t")
    cat("\n")
  })
}

if (job == "solve") {
  # Each answer is λ in gelcvx's sign and scale.
  # momentfit alone rescales Hellinger.
  scale <- if (type == "HD") -2 else 1
  for (algo in if (type == "EL") c("Wu", "nlminb") else "nlminb") {
    report(paste("momentfit", algo), function() momentfit::getLambda(X, gelType = type, algo = algo),
           function(r) scale * r$lambda)
    report(paste("gmm", algo), function() gmm::getLamb(X, numeric(ncol(X)), type, method = algo),
           function(r) r$lambda)
  }
  if (type == "EL") {
    report("melt", function() melt::el_eval(X), function(r) -r$optim$lambda)
    report("smoothemplik", function() smoothemplik::EL(X), function(r) -r$lam)
  }
} else if (job == "rake") {
  # X holds the levels, and the last column weights that meet the targets. The answer is the weights.
  frame <- as.data.frame(lapply(as.data.frame(X), factor))
  formulas <- lapply(names(frame), reformulate)
  margins <- lapply(frame, function(x) tapply(data[, sizes[2] + 1], x, sum))
  margins <- lapply(names(frame), function(name) {
    setNames(data.frame(names(margins[[name]]), as.vector(margins[[name]])), c(name, "Freq"))
  })
  report("survey", function() {
    design <- survey::svydesign(~1, weights = rep(1, nrow(frame)), data = frame)
    survey::rake(design, formulas, margins, control = list(maxit = 100, epsilon = 1e-6))
  }, function(r) head(weights(r), 1000))
} else {
  y <- data[, sizes[2] + 1]
  D <- data[, (sizes[2] + 2):ncol(data), drop = FALSE]
  frame <- data.frame(y = y, d = D[, -1], w = X[, -1])
  regression <- reformulate(grep("^d", names(frame), value = TRUE), "y")
  instruments <- reformulate(grep("^w", names(frame), value = TRUE))
  fit <- function() momentfit::gel4(regression, instruments, gelType = type, data = frame)
  if (requireNamespace("momentfit", quietly = TRUE)) suppressMessages(library(momentfit))
  if (job == "fit") {
    report("momentfit", fit, function(r) r@theta)
    # gmm needs minutes for EL on the larger two.
    if (type != "EL" || nrow(X) < 1000) report("gmm", function() gmm::gel(regression, instruments, data = frame,
                                      type = sub("EEL", "CUE", type)), coef)
  } else if (isNamespaceLoaded("momentfit")) {
    fitted <- fit()
    report("momentfit", function() confint(fitted, parm = ncol(D), type = "invLR"),
           function(r) r@interval)
  }
}
